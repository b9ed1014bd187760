"""Train a four-class segmenter on images with some unlabelled pixels."""

import torch
import torch.nn.functional as F
from torch import nn


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 4, 1))
        self.finish = nn.Identity()

    def forward(self, images):
        return {"out": self.finish(self.body(images))}


def pixel_loss(scores, mask):
    rows = scores.permute(0, 2, 3, 1).contiguous().view(-1, scores.size(1))
    known = mask.flatten() >= 0
    return F.cross_entropy(rows[known], mask.flatten()[known])


torch.manual_seed(125)
model = Segmenter()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for _ in range(5):
    loss = pixel_loss(model(torch.randn(2, 3, 5, 7))["out"], torch.randint(-1, 4, (2, 5, 7)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
