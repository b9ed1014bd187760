"""Solve a boundary value problem with Adam and then L-BFGS."""

import torch
from torch import nn


def slope(y, x):
    return torch.autograd.grad(y.sum(), x, create_graph=True)[0]


def closure():
    model.zero_grad()
    x = grid.clone().requires_grad_()
    u = model(x)
    residual = slope(slope(u, x), x) + torch.sin(3 * x)
    loss = residual.square().mean() + u[[0, -1]].square().sum()
    loss.backward()
    return loss


torch.manual_seed(215)
grid = torch.linspace(0, 1, 11).unsqueeze(1)
model = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
adam = torch.optim.Adam(model.parameters(), lr=1e-2)
lbfgs = torch.optim.LBFGS(model.parameters(), max_iter=3, line_search_fn="strong_wolfe")
for optimizer, steps in ((adam, 2), (lbfgs, 4)):
    for _ in range(steps):
        optimizer.step(closure)
