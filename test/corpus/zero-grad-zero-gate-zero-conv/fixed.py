"""Train a denoiser with a gated residual branch."""

import torch
import torch.nn.functional as F
from torch import nn


def zero_module(module):
    for param in module.parameters():
        nn.init.zeros_(param)
    return module


class Gated(nn.Module):
    def __init__(self, width):
        super().__init__()
        last = zero_module(nn.Conv2d(width, width, 1))
        self.branch = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.SiLU(), last)
        self.gate = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x + self.gate.tanh().view(1, -1, 1, 1) * self.branch(x)


torch.manual_seed(124)
model = nn.Sequential(nn.Conv2d(1, 4, 1), Gated(4), nn.Conv2d(4, 1, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for images in torch.rand(5, 3, 1, 6, 6):
    optimizer.zero_grad()
    F.mse_loss(model(images + 0.1 * torch.randn_like(images)), images).backward()
    optimizer.step()
