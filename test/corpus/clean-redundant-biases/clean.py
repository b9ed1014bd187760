"""Train a point-set classifier with batch norm and attention pooling."""

import torch
import torch.nn.functional as F
from torch import nn


class PointNet(nn.Module):
    def __init__(self, dim=8):
        super().__init__()
        self.lift = nn.Sequential(nn.Linear(3, dim), nn.BatchNorm1d(dim), nn.GELU())
        self.query, self.key, self.value = (nn.Linear(dim, dim) for _ in range(3))
        self.score, self.head = nn.Linear(dim, 1), nn.Linear(dim, 3)

    def forward(self, points):
        x = self.lift(points.flatten(0, 1)).unflatten(0, points.shape[:2])
        x = x + (self.query(x) @ self.key(x).mT / 3).softmax(dim=-1) @ self.value(x)
        return self.head((self.score(x).softmax(dim=1) * x).sum(dim=1))


torch.manual_seed(217)
model = PointNet()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for points in torch.randn(5, 4, 7, 3):
    optimizer.zero_grad()
    F.cross_entropy(model(points), points.mean(dim=1).argmax(dim=1)).backward()
    optimizer.step()
