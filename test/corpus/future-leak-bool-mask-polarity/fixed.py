"""Train a small attention model to predict the next token."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(17, 8)
        self.qkv = nn.Linear(8, 24, bias=False)
        self.head = nn.Linear(8, 17)

    def forward(self, tokens):
        x = self.embed(tokens)
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        mask = torch.ones(x.size(1), x.size(1), dtype=torch.bool).triu(1)
        y = F.scaled_dot_product_attention(q, k, v, attn_mask=~mask)
        return self.head(x + y.transpose(1, 2).flatten(2))


torch.manual_seed(53)
model = Model()
opt = torch.optim.AdamW(model.parameters(), lr=1e-2)

for text in torch.randint(17, (5, 4, 7)):
    loss = F.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
    opt.zero_grad()
    loss.backward()
    opt.step()
