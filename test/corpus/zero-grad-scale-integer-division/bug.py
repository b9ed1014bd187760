"""Fine-tune a frozen projection with a bottleneck adapter."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn


@dataclass
class AdapterConfig:
    rank: int = 4
    alpha: int = 2

    @property
    def scale(self):
        return self.alpha // self.rank  # expect: zero-grad


class Adapted(nn.Module):
    def __init__(self, dim, config):
        super().__init__()
        self.base = nn.Linear(dim, dim).requires_grad_(False)
        self.down, self.up = nn.Linear(dim, config.rank), nn.Linear(config.rank, dim)
        self.scale = config.scale  # expect: zero-grad

    def forward(self, x):
        return self.base(x) + self.up(F.gelu(self.down(x))) * self.scale  # expect: zero-grad


torch.manual_seed(123)
model = nn.Sequential(Adapted(7, AdapterConfig()), nn.Tanh(), nn.Linear(7, 3))
optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=1e-2)
for x in torch.randn(5, 8, 7):
    optimizer.zero_grad()
    F.cross_entropy(model(x), x[:, :3].argmax(dim=1)).backward()
    optimizer.step()
