"""Train a generator by matching kernel means with the data."""

import torch
from torch import nn


def kernel(a, b):
    squared = a.square().sum(dim=1, keepdim=True) + b.square().sum(dim=1) - 2 * a @ b.T
    return sum(torch.exp(-squared / width) for width in (2.0, 8.0))


def discrepancy(a, b):
    return kernel(a, a).mean() + kernel(b, b).mean() - 2 * kernel(a, b).mean()


torch.manual_seed(136)
model = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for _ in range(5):
    loss = discrepancy(model(torch.randn(6, 6)), 1 + 0.5 * torch.randn(6, 6))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
