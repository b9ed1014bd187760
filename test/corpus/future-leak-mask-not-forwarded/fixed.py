"""Train a two-block character language model."""

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(dim, 2, 16, 0.0, batch_first=True)

    def forward(self, x, mask=None):
        return self.layer(x, src_mask=mask)


class CharModel(nn.Module):
    def __init__(self, vocab=17, dim=8):
        super().__init__()
        self.embed, self.place = nn.Embedding(vocab, dim), nn.Embedding(6, dim)
        self.blocks = nn.ModuleList(Block(dim) for _ in range(2))
        self.head = nn.Linear(dim, vocab)

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.size(1))
        x = self.embed(tokens) + self.place(torch.arange(tokens.size(1)))
        for block in self.blocks:
            x = block(x, mask)
        return self.head(x)


torch.manual_seed(135)
model = CharModel()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for text in torch.randint(17, (5, 4, 7)):
    optimizer.zero_grad()
    F.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten()).backward()
    optimizer.step()
