"""Train a two-branch convolutional classifier with learned branch selection."""

import torch
import torch.nn.functional as F
from torch import nn


class Selective(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.branches = nn.ModuleList(nn.Conv1d(2, width, k, padding="same") for k in (3, 5))
        self.gates = nn.ModuleList(nn.Conv1d(width, width, 1) for _ in self.branches)
        self.normalise = nn.Softmax(dim=1)

    def forward(self, x):
        maps = torch.stack([branch(x).tanh() for branch in self.branches], dim=1)
        summary = maps.sum(dim=1).mean(dim=-1, keepdim=True)
        scores = torch.stack([gate(summary) for gate in self.gates], dim=1)
        return (maps * self.normalise(scores)).sum(dim=1)


torch.manual_seed(120)
model = nn.Sequential(Selective(4), nn.Flatten(), nn.Linear(36, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(5, 6, 2, 9):
    optimizer.zero_grad()
    F.cross_entropy(model(x), x[:, 0, :3].argmax(dim=1)).backward()
    optimizer.step()
