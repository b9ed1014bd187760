"""Fit a tiny radiance field to the colours of rays."""

import torch
import torch.nn.functional as F
from torch import nn


def render(field, origins, directions):
    depths = torch.linspace(0.1, 1, 6)
    raw = field(origins[:, None] + depths[:, None] * directions[:, None])
    density = 0.2 * F.softplus(raw[..., 3])
    passed = torch.exp(density - torch.cumsum(density, dim=0))  # expect: batch-mixing
    weights = passed * (1 - torch.exp(-density))
    return (weights[..., None] * raw[..., :3].sigmoid()).sum(1)


torch.manual_seed(52)
field = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 4))
opt = torch.optim.Adam(field.parameters(), lr=1e-2)

for origins, directions in torch.randn(5, 2, 10, 3):
    loss = F.mse_loss(render(field, origins, directions), directions.sigmoid())
    opt.zero_grad()
    loss.backward()
    opt.step()
