"""Search for a cell by training a weighted mixture of candidate operations."""

import torch
import torch.nn.functional as F
from torch import nn


class MixedOp(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.ops = nn.ModuleList(
            [nn.Conv1d(width, width, 3, padding=1), nn.AvgPool1d(3, 1, 1), nn.Identity()]
        )
        self.alpha = nn.Parameter(0.1 * torch.randn(3))

    def shares(self):
        return self.alpha.softmax(dim=0)

    def forward(self, x):
        return sum(share * op(x) for share, op in zip(self.shares(), self.ops, strict=True))


torch.manual_seed(104)
model = nn.Sequential(nn.Conv1d(2, 4, 1), MixedOp(4), nn.ReLU(), nn.Flatten(), nn.Linear(28, 3))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for _ in range(5):
    signal, label = torch.randn(6, 2, 7), torch.randint(3, (6,))
    loss = F.cross_entropy(model(signal), label)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
