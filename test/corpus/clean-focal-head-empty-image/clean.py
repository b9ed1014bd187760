"""Train a dense detection head with focal and box losses."""

import math

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(74)
tower = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.ReLU())
score, box = nn.Conv2d(8, 1, 1), nn.Conv2d(8, 4, 1)
nn.init.constant_(score.bias, -math.log(99))
opt = torch.optim.SGD(nn.ModuleList([tower, score, box]).parameters(), lr=0.01, momentum=0.9)

for image, density in zip(torch.randn(5, 2, 3, 4, 4), (0.0, 0.3, 0.0, 0.2, 0.3)):
    positive = torch.rand(32) < density
    h, target = tower(image), positive.float()
    logits, sides = score(h).flatten(), box(h).permute(0, 2, 3, 1).reshape(-1, 4).exp()
    p_t = logits.sigmoid() * target + (1 - logits.sigmoid()) * (1 - target)
    ce = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
    loss = (ce * (1 - p_t) ** 2).sum() / max(positive.sum().item(), 1)
    if positive.any():
        loss = loss + F.smooth_l1_loss(sides[positive], torch.rand(32, 4)[positive])
    else:
        loss = loss + sides.sum() * 0
    opt.zero_grad()
    loss.backward()
    opt.step()
