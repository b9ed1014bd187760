"""Train a residual tabular classifier and track its validation loss."""

import torch
import torch.nn.functional as F
from torch import nn


def activate(x, rate, training):
    return F.dropout(F.gelu(x), rate, training)


class Block(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.up, self.down = nn.Linear(dim, 2 * dim), nn.Linear(2 * dim, dim)

    def forward(self, x):
        return x + self.down(activate(self.up(x), 0.3, self.training))


torch.manual_seed(113)
model = nn.Sequential(Block(6), Block(6), nn.Linear(6, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
held_out, curve = torch.randn(10, 6), []

for x in torch.randn(5, 8, 6):
    model.train()
    optimizer.zero_grad()
    F.cross_entropy(model(x), x[:, :3].argmax(dim=1)).backward()
    optimizer.step()
    model.eval()
    with torch.no_grad():
        curve.append(F.cross_entropy(model(held_out), held_out[:, :3].argmax(dim=1)).item())
