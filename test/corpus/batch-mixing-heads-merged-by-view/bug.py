"""Train a multi-head attention classifier on sets of measurements."""

import torch
import torch.nn.functional as F
from torch import nn


def split_heads(x, heads):
    return torch.cat(x.chunk(heads, dim=-1), dim=0)


def merge_heads(x, heads):
    _, length, width = x.shape
    grouped = x.view(-1, heads, length, width).transpose(1, 2)  # expect: batch-mixing
    return grouped.flatten(2)  # expect: batch-mixing


class Attention(nn.Module):
    def __init__(self, dim=8, heads=2):
        super().__init__()
        self.heads = heads
        self.qkv, self.out = nn.Linear(3, 3 * dim, bias=False), nn.Linear(dim, 3)

    def forward(self, x):
        q, k, v = (split_heads(t, self.heads) for t in self.qkv(x).chunk(3, dim=-1))
        weights = torch.bmm(q, k.mT).mul(q.size(-1) ** -0.5).softmax(dim=-1)
        return self.out(merge_heads(weights @ v, self.heads).mean(dim=1))  # expect: batch-mixing


torch.manual_seed(130)
model = Attention()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for sets in torch.randn(5, 6, 7, 3):
    optimizer.zero_grad()
    F.cross_entropy(model(sets), sets.mean(dim=1).argmax(dim=1)).backward()
    optimizer.step()
