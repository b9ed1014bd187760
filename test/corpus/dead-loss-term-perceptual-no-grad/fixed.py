"""Train a super-resolution network with pixel and perceptual losses."""

import torch
import torch.nn.functional as F
from torch import nn


class Perceptual(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 5, 3), nn.ReLU()).requires_grad_(False)

    def forward(self, output, truth):
        return F.l1_loss(self.features(output), self.features(truth))


torch.manual_seed(44)
model = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.PixelShuffle(2))
perceptual = Perceptual()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for sharp in torch.rand(5, 3, 1, 8, 8):
    output = model(F.avg_pool2d(sharp, 2))
    loss = F.l1_loss(output, sharp) + 0.5 * perceptual(output, sharp)
    opt.zero_grad()
    loss.backward()
    opt.step()
