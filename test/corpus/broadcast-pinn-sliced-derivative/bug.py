"""Solve an advection equation with decay using a physics-informed network."""

import torch
import torch.nn.functional as F
from torch import nn


def partials(field, points):
    (jacobian,) = torch.autograd.grad(field, points, torch.ones_like(field), create_graph=True)
    return jacobian[:, 0], jacobian[:, 1]  # expect: broadcast


def residual(net, points):
    u = net(points)
    u_x, u_t = partials(u, points)
    return u_t + 0.5 * u_x + 0.1 * u  # expect: broadcast


torch.manual_seed(116)
model = nn.Sequential(nn.Linear(2, 10), nn.Tanh(), nn.Linear(10, 1))
start = F.pad(torch.linspace(0, 1, 7)[:, None], (0, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for _ in range(5):
    interior = torch.rand(16, 2).requires_grad_()
    loss = residual(model, interior).pow(2).mean()
    loss = loss + F.mse_loss(model(start), start[:, :1].sin())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
