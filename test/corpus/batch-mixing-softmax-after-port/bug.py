"""Train a classifier that fuses three sensor streams with learned weights."""

import torch
import torch.nn.functional as F
from torch import nn


def fuse(streams, scorer):
    stacked = torch.stack(streams, dim=1)
    weights = scorer(stacked).log_softmax(0).exp()  # expect: batch-mixing
    return (weights * stacked).sum(dim=1)


class Fusion(nn.Module):
    def __init__(self, sizes, dim=8):
        super().__init__()
        self.sizes = sizes
        self.towers = nn.ModuleList(nn.Linear(size, dim) for size in sizes)
        self.scorer, self.head = nn.Linear(dim, 1, bias=False), nn.Linear(dim, 2)

    def forward(self, rows):
        parts = rows.split(self.sizes, dim=1)
        streams = [tower(part).tanh() for tower, part in zip(self.towers, parts)]
        return self.head(fuse(streams, self.scorer))


torch.manual_seed(129)
model = Fusion([4, 2, 5])
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for rows in torch.randn(5, 6, 11):
    optimizer.zero_grad()
    F.cross_entropy(model(rows), (rows[:, 0] > 0).long()).backward()
    optimizer.step()
