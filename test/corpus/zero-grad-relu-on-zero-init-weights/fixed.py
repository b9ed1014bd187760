"""Train a feature pyramid with learned fusion weights."""

import torch
import torch.nn.functional as F
from torch import nn


class Fusion(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(2, 4, 3, padding=1)
        self.mix = nn.Parameter(torch.ones(2))
        self.out = nn.Conv2d(4, 1, 1)

    def forward(self, x):
        fine = self.stem(x)
        coarse = F.interpolate(F.max_pool2d(fine, 2), scale_factor=2)
        w = F.relu(self.mix) + 1e-4
        return self.out(F.silu((w[0] * fine + w[1] * coarse) / w.sum()))


torch.manual_seed(42)
model = Fusion()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for x in torch.randn(5, 4, 2, 4, 4):
    loss = F.mse_loss(model(x), x.amax(1, keepdim=True))
    opt.zero_grad()
    loss.backward()
    opt.step()
