"""Fit a radial basis function network with learned centres and bandwidth."""

import torch
import torch.nn.functional as F
from torch import nn


class RadialBasis(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.centres = nn.Parameter(torch.randn(count, 2))
        self.log_width = nn.Parameter(torch.tensor(0.0))

    def forward(self, x):
        width = torch.exp(self.log_width)
        return torch.exp(-(x[:, None] - self.centres).square().sum(-1) / width)


torch.manual_seed(2)
model = nn.Sequential(RadialBasis(8), nn.Linear(8, 1))
opt = torch.optim.Adam(model.parameters(), lr=0.03)

for x in torch.randn(5, 8, 2):
    loss = F.mse_loss(model(x), x.prod(1, keepdim=True).sin())
    opt.zero_grad()
    loss.backward()
    opt.step()
