"""Train a residual network that randomly skips whole blocks."""

import torch
import torch.nn.functional as F
from torch import nn


class DroppingStack(nn.Module):
    def __init__(self, width=6, depth=4):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.head = nn.Linear(width, 3)

    def forward(self, x):
        for block in self.blocks:
            if self.training and torch.rand(()).item() < 0.5:
                continue
            x = x + block(x).tanh()
        return self.head(x)


torch.manual_seed(147)
model = DroppingStack()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(12):
    loss = F.cross_entropy(model(torch.randn(7, 6)), torch.randint(3, (7,)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
