"""Train a lesion segmenter with a soft Dice loss."""

import torch
from torch import nn


class DiceLoss(nn.Module):
    def forward(self, output, mask):
        p = torch.sigmoid(output).flatten(1)
        mask = mask.flatten(1)
        return 1 - ((2 * (p * mask).sum(1) + 1) / (p.sum(1) + mask.sum(1) + 1)).mean()


torch.manual_seed(16)
model = nn.Sequential(nn.Conv2d(1, 4, 3, 2, 1), nn.ReLU(), nn.Conv2d(4, 1, 1))
model.append(nn.Upsample(scale_factor=2, mode="bilinear"))
criterion = DiceLoss()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for scan in torch.randn(5, 3, 1, 6, 6):
    loss = criterion(model(scan), (scan > 0.5).float())
    opt.zero_grad()
    loss.backward()
    opt.step()
