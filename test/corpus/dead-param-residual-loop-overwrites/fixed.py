"""Train a stack of residual mixing layers to classify tabular rows."""

import torch
import torch.nn.functional as F
from torch import nn


class Stack(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.embed = nn.Linear(5, width)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.head = nn.Linear(width, 3)

    def forward(self, rows):
        x = self.embed(rows)
        for layer in self.layers:
            x = x + F.gelu(layer(x))
        return self.head(x)


torch.manual_seed(3)
model = Stack()
opt = torch.optim.AdamW(model.parameters(), lr=1e-2)

for rows in torch.randn(5, 8, 5):
    loss = F.cross_entropy(model(rows), rows[:, :3].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
