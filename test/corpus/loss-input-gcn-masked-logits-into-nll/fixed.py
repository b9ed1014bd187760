"""Train a graph convolution network on the labelled half of a graph."""

import torch
import torch.nn.functional as F
from torch import nn


class GCN(nn.Module):
    def __init__(self, links):
        super().__init__()
        self.register_buffer("links", links / links.sum(dim=1, keepdim=True))
        self.first, self.second = nn.Linear(5, 8), nn.Linear(8, 3)

    def forward(self, x):
        x = F.dropout((self.links @ self.first(x)).relu(), 0.2, self.training)
        return self.links @ self.second(x)


torch.manual_seed(131)
model = GCN((torch.rand(12, 12) < 0.2).float() + torch.eye(12))
features, labels, known = torch.randn(12, 5), torch.randint(3, (12,)), torch.arange(12) % 2 == 0
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for _ in range(5):
    loss = criterion(model(features)[known], labels[known])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
