"""Fit twin action-value critics to observed returns."""

import torch
import torch.nn.functional as F
from torch import nn


def make_critic():
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 1))  # expect: not-in-optimizer


torch.manual_seed(23)
first = make_critic()
second = make_critic()  # expect: not-in-optimizer
params = list(first.parameters()) or list(second.parameters())  # expect: not-in-optimizer
opt = torch.optim.Adam(params, lr=3e-3)  # expect: not-in-optimizer

for pair in torch.randn(5, 12, 6):
    returns = pair[:, :1] * pair[:, 4:5]
    loss = F.mse_loss(first(pair), returns) + F.mse_loss(second(pair), returns)
    opt.zero_grad()
    loss.backward()
    opt.step()
