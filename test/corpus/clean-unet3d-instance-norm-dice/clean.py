"""Train a volumetric U-Net with cross-entropy and Dice losses."""

import torch
import torch.nn.functional as F
from torch import nn


def block(a, b):
    conv = nn.Conv3d(a, b, 3, padding=1, bias=False)
    return nn.Sequential(conv, nn.InstanceNorm3d(b, affine=True), nn.LeakyReLU(inplace=True))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top, self.bottom, self.merge = block(1, 4), block(4, 6), block(8, 4)
        self.up, self.out = nn.ConvTranspose3d(6, 4, 2, 2), nn.Conv3d(4, 3, 1)

    def forward(self, x):
        skip = self.top(x)
        low = self.up(self.bottom(F.max_pool3d(skip, 2)))
        return self.out(self.merge(torch.cat([skip, low], 1)))


torch.manual_seed(75)
model = UNet()
opt = torch.optim.SGD(model.parameters(), 1e-2, momentum=0.99, nesterov=True)

for scan in torch.rand(5, 1, 1, 4, 4, 4):
    labels, logits = (3 * scan[:, 0]).long(), model(scan)
    p, hot, axes = logits.softmax(1), F.one_hot(labels, 3).movedim(-1, 1), (0, 2, 3, 4)
    dice = (2 * (p * hot).sum(axes) + 1) / (p.sum(axes) + hot.sum(axes) + 1)
    loss = F.cross_entropy(logits, labels) + 1 - dice[1:].mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
