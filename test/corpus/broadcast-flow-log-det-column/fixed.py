"""Fit an affine coupling flow to importance-weighted samples."""

import torch
from torch import nn


class Coupling(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(1, 12), nn.Tanh(), nn.Linear(12, 2))

    def forward(self, x):
        left, right = x.chunk(2, dim=1)
        log_scale, shift = self.net(left).chunk(2, dim=1)
        return torch.cat([left, right * log_scale.exp() + shift], 1), log_scale.sum(1)


torch.manual_seed(11)
flow = Coupling()
opt = torch.optim.Adam(flow.parameters(), lr=1e-2)

for x in torch.randn(5, 10, 2):
    weights = (-(x[:, 1] - x[:, 0] ** 2).square()).softmax(0)
    z, log_det = flow(x)
    log_prob = -0.5 * z.square().sum(1) + log_det
    loss = -(weights * log_prob).sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
