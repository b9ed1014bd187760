"""Fit a network to a differential equation and its boundary value."""

import torch
from torch import nn

PHYSICS_WEIGHT = 0.5


def derivative(y, x):
    ones = torch.ones_like(y)
    return torch.autograd.grad(y, x, ones, create_graph=True)[0]


def losses(net):
    t = torch.rand(12, 1, requires_grad=True)
    residual = derivative(net(t), t) - torch.cos(3 * t)
    start = net(torch.zeros(1, 1)) - 1
    return {"boundary": start.square().mean(), "physics": residual.square().mean()}


torch.manual_seed(125)
model = nn.Sequential(nn.Linear(1, 10), nn.Tanh(), nn.Linear(10, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
weights = {"boundary": 1.0, "physics": PHYSICS_WEIGHT}
for _ in range(5):
    total = sum(weights[k] * term for k, term in losses(model).items())
    optimizer.zero_grad()
    total.backward()
    optimizer.step()
