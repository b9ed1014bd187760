"""Fit a deep-kernel Gaussian process by its marginal likelihood."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(99)
features = nn.Sequential(nn.Linear(2, 4), nn.Tanh())
raw = nn.ParameterDict({name: torch.zeros(()) for name in ("length", "scale", "noise")})
opt = torch.optim.Adam([*features.parameters(), *raw.parameters()], lr=0.05)
x = torch.randn(8, 2)
y = x[:, 0].sin() + 0.1 * torch.randn(8)

for _ in range(5):
    z = features(x) / F.softplus(raw["length"])
    squares = z.square().sum(1, keepdim=True)
    kernel = F.softplus(raw["scale"]) * torch.exp(z @ z.T - 0.5 * (squares + squares.T))
    factor = torch.linalg.cholesky(kernel + F.softplus(raw["noise"]) * torch.eye(8))
    loss = 0.5 * y @ torch.cholesky_solve(y[:, None], factor)[:, 0] + factor.diagonal().log().sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
