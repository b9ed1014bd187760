"""Train a grid detector that predicts a centre, an objectness and a class for each cell."""

import torch
import torch.nn.functional as F
from torch import nn


def decode(raw):
    cells = raw.permute(0, 2, 3, 1).reshape(-1, 6).clone()
    cells[:, :2] = cells[:, :2].sigmoid()
    return cells


torch.manual_seed(156)
model = nn.Sequential(nn.Conv2d(3, 7, 3, stride=2), nn.SiLU(), nn.Conv2d(7, 6, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(5):
    cells = decode(model(torch.randn(2, 3, 7, 7)))
    centre, present, kind = torch.rand(18, 2), torch.rand(18).round(), torch.randint(3, (18,))
    loss = (
        F.mse_loss(cells[:, :2], centre)
        + F.binary_cross_entropy_with_logits(cells[:, 2], present)
        + F.cross_entropy(cells[:, 3:], kind)
    )
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
