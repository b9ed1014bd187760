"""Train an autoencoder with a finitely quantised bottleneck."""

import torch
import torch.nn.functional as F
from torch import nn


def round_through(z):
    return z.detach() + (z.round() - z.detach())  # expect: zero-grad


class Bottleneck(nn.Module):
    def __init__(self, levels):
        super().__init__()
        self.register_buffer("half_width", (torch.tensor(levels) - 1) / 2)

    def forward(self, z):
        return round_through(z.tanh() * self.half_width) / self.half_width  # expect: zero-grad


torch.manual_seed(119)
model = nn.Sequential(nn.Linear(8, 3), Bottleneck([7, 5, 5]), nn.Linear(3, 8))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for x in torch.randn(5, 6, 8):
    loss = F.mse_loss(model(x), x)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
