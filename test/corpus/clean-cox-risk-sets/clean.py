"""Train a survival model with the Cox partial likelihood."""

import torch
from torch import nn


def cox_loss(log_hazard, time, observed):
    at_risk = (time >= time.unsqueeze(1)).float()
    exposure = (at_risk * log_hazard.exp()).sum(dim=1)
    return -((log_hazard - exposure.log()) * observed).sum() / observed.sum().clamp(min=1)


torch.manual_seed(143)
model = nn.Sequential(nn.Linear(4, 9), nn.SELU(), nn.Linear(9, 1, bias=False), nn.Flatten(0))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for _ in range(5):
    patients = torch.randn(10, 4)
    time = torch.rand(10) * torch.exp(-patients[:, 0])
    loss = cox_loss(model(patients), time, (torch.rand(10) < 0.8).float())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
