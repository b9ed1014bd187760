"""Train a next-word model on padded sentences."""

import torch
import torch.nn.functional as F
from torch import nn

PAD = 0


def visibility(tokens):
    earlier = torch.ones(tokens.size(1), tokens.size(1), dtype=torch.bool).tril()
    return earlier & (tokens != PAD).unsqueeze(1)


class Decoder(nn.Module):
    def __init__(self, vocab=19, dim=10):
        super().__init__()
        self.embed, self.head = nn.Embedding(vocab, dim), nn.Linear(dim, vocab)
        self.qkv = nn.Linear(dim, 3 * dim, bias=False)

    def forward(self, tokens):
        x = self.embed(tokens)
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        bias = torch.where(visibility(tokens), 0.0, -1e9)
        weights = torch.baddbmm(bias, q, k.mT, alpha=0.3).softmax(dim=-1)
        return self.head(x + weights @ v)


torch.manual_seed(137)
model = Decoder()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for lines in torch.randint(1, 19, (5, 4, 8)):
    lines[-1, 5:] = PAD
    optimizer.zero_grad()
    F.cross_entropy(model(lines[:, :-1]).mT, lines[:, 1:], ignore_index=PAD).backward()
    optimizer.step()
