"""Train a point-cloud classifier on batches of clouds."""

import torch
import torch.nn.functional as F
from torch import nn


class PointNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.lift = nn.Conv1d(3, 8, 1, bias=False)
        self.norm = nn.BatchNorm1d(8)  # expect: batchnorm-batch1
        self.head = nn.Linear(8, 3)

    def forward(self, clouds):
        return self.head(self.norm(self.lift(clouds)).relu().amax(2))  # expect: batchnorm-batch1


torch.manual_seed(38)
model = PointNet()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(5):
    shape = torch.randint(3, (4,))
    clouds = torch.randn(4, 3, 10) + 2 * F.one_hot(shape, 3)[..., None]
    logits = torch.cat([model(cloud[None]) for cloud in clouds])  # expect: batchnorm-batch1
    opt.zero_grad()
    F.cross_entropy(logits, shape).backward()
    opt.step()
