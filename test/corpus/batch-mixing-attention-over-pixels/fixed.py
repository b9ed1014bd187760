"""Train a small denoiser with a spatial self-attention block."""

import torch
import torch.nn.functional as F
from torch import nn


class SpatialAttention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attend = nn.MultiheadAttention(width, 2, batch_first=True)

    def forward(self, maps):
        pixels = self.norm(maps.flatten(2).transpose(1, 2))
        mixed, _ = self.attend(pixels, pixels, pixels)
        return maps + mixed.transpose(1, 2).reshape_as(maps)


torch.manual_seed(133)
model = nn.Sequential(nn.Conv2d(2, 6, 3, padding=1), SpatialAttention(6), nn.Conv2d(6, 2, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for images in torch.rand(5, 3, 2, 4, 4):
    noise = torch.randn_like(images)
    loss = F.mse_loss(model(images + 0.5 * noise), noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
