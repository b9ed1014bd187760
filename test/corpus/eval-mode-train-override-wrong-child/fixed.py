"""Train an adapter with dropout on top of a frozen trunk."""

import torch
import torch.nn.functional as F
from torch import nn


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(7, 10), nn.GELU()).requires_grad_(False)
        self.adapter = nn.Sequential(nn.Linear(10, 6), nn.Dropout(0.3), nn.Linear(6, 3))

    def train(self, mode=True):
        super().train(mode)
        self.trunk.train(False)
        return self

    def forward(self, x):
        return self.adapter(self.trunk(x))


torch.manual_seed(36)
model = Adapted().train()
opt = torch.optim.AdamW(model.adapter.parameters(), lr=1e-2)

for x in torch.randn(5, 10, 7):
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
