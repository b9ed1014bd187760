"""Train a slide classifier that pools the tiles of one slide at a time."""

import torch
import torch.nn.functional as F
from torch import nn


class SlideNet(nn.Module):
    def __init__(self):
        super().__init__()
        stem = [nn.Conv2d(2, 3, 3, bias=False), nn.InstanceNorm2d(3, affine=True), nn.ELU()]
        self.tile = nn.Sequential(*stem, nn.Flatten(), nn.Linear(27, 8), nn.Tanh())
        self.score, self.head = nn.Linear(8, 1, bias=False), nn.Linear(8, 2)

    def forward(self, tiles):
        h = self.tile(tiles)
        return self.head(self.score(h).softmax(dim=0).t() @ h)


torch.manual_seed(224)
model = SlideNet()
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
for count in (5, 1, 7, 4, 6):
    tiles = torch.randn(count, 2, 5, 5)
    label = (tiles.amax() > 2.7).long().view(1)
    optimizer.zero_grad()
    F.cross_entropy(model(tiles), label).backward()
    optimizer.step()
