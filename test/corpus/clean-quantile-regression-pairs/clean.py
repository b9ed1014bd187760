"""Train a return distribution with the quantile Huber loss."""

import torch
from torch import nn

QUANTILES = 6


def quantile_huber(predicted, target):
    levels = (torch.arange(QUANTILES) + 0.5) / QUANTILES
    error = target.unsqueeze(2) - predicted.unsqueeze(1)
    huber = torch.where(error.abs() < 1, 0.5 * error.square(), error.abs() - 0.5)
    return ((levels - (error.detach() < 0).float()).abs() * huber).mean()


torch.manual_seed(137)
model = nn.Sequential(nn.Linear(4, 10), nn.ReLU(), nn.Linear(10, QUANTILES))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for _ in range(5):
    state, reward, following = torch.randn(6, 4), torch.randn(6, 1), torch.randn(6, 4)
    with torch.no_grad():
        target = reward + 0.9 * model(following)
    loss = quantile_huber(model(state), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
