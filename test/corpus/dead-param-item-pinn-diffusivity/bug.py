"""Infer the diffusivity of a rod with a physics-informed network."""

import torch
import torch.nn.functional as F
from torch import nn


class Rod(nn.Module):
    def __init__(self):
        super().__init__()
        self.field = nn.Sequential(nn.Linear(2, 12), nn.Tanh(), nn.Linear(12, 1))
        self.raw = nn.Parameter(torch.tensor(-1.0))

    @property
    def diffusivity(self):
        return F.softplus(self.raw).item() + 1e-4  # expect: dead-param


def slope(u, wrt):
    return torch.autograd.grad(u.sum(), wrt, create_graph=True)[0]


torch.manual_seed(103)
model = Rod()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for _ in range(5):
    x, t = torch.rand(14, 1, requires_grad=True), torch.rand(14, 1, requires_grad=True)
    u = model.field(torch.cat([x, t], dim=1))
    residual = slope(u, t) - model.diffusivity * slope(slope(u, x), x)
    measured = (torch.exp(-0.3 * t) * torch.sin(x)).detach()
    loss = residual.square().mean() + F.mse_loss(u, measured)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
