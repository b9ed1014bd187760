"""Train a classifier on learned binary hash codes."""

import torch
import torch.nn.functional as F
from torch import nn


def binarise(x):
    return x.sign()  # expect: zero-grad


class HashNet(nn.Module):
    def __init__(self, bits=10):
        super().__init__()
        self.project = nn.Sequential(nn.Linear(7, 12), nn.ELU(), nn.Linear(12, bits))
        self.head = nn.Linear(bits, 3)

    def encode(self, x):
        return {"code": 0.5 * (binarise(self.project(x).tanh()) + 1)}  # expect: zero-grad

    def forward(self, x):
        return self.head(self.encode(x)["code"])


torch.manual_seed(117)
model = HashNet()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for x in torch.randn(5, 8, 7):
    optimizer.zero_grad()
    F.cross_entropy(model(x), x[:, :3].argmax(dim=1)).backward()
    optimizer.step()
