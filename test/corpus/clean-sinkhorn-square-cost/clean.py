"""Train a map between two point clouds with an entropic transport cost."""

import torch
from torch import nn


def transport_cost(a, b, blur=0.5):
    cost = (a[:, None] - b).square().sum(dim=-1)
    column = torch.zeros(len(b))
    for _ in range(4):
        row = -torch.logsumexp(column - cost / blur, dim=1)
        column = -torch.logsumexp(row[:, None] - cost / blur, dim=0)
    plan = torch.exp(row[:, None] + column - cost / blur)
    return (plan * cost).sum() / len(a)


torch.manual_seed(138)
model = nn.Linear(2, 2)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(5):
    loss = transport_cost(model(torch.randn(7, 2)), torch.randn(7, 2) + 2)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
