"""Fit a Glow-style normalising flow by maximum likelihood."""

import torch
from torch import nn


class FlowStep(nn.Module):
    def __init__(self):
        super().__init__()
        self.loc, self.scale = nn.Parameter(torch.zeros(1, 4)), nn.Parameter(torch.ones(1, 4))
        self.mix = nn.Parameter(torch.linalg.qr(torch.randn(4, 4))[0].contiguous())
        self.net = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 4))
        nn.init.zeros_(self.net[2].weight)
        nn.init.zeros_(self.net[2].bias)
        self.ready = False

    def forward(self, x):
        if not self.ready:
            self.loc.data.copy_(-x.mean(0))
            self.scale.data.copy_(1 / (x.std(0) + 1e-6))
            self.ready = True
        a, b = (self.scale * (x + self.loc) @ self.mix).chunk(2, 1)
        raw, shift = self.net(a).chunk(2, 1)
        s = torch.sigmoid(raw + 2)
        log_det = self.scale.abs().log().sum() + torch.slogdet(self.mix)[1] + s.log().sum(1)
        return torch.cat([a, (b + shift) * s], 1), log_det


torch.manual_seed(65)
flow = nn.ModuleList([FlowStep(), FlowStep()])
opt = torch.optim.Adamax(flow.parameters(), lr=1e-2)

for z in torch.randn(5, 8, 4).exp():
    total = 0
    for layer in flow:
        z, log_det = layer(z)
        total = total + log_det
    loss = (0.5 * z.square().sum(1) - total).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
