"""Train a low-light enhancer jointly with the segmenter that reads its output."""

import torch
import torch.nn.functional as F
from torch import nn

MEAN, STD = 110.0, 60.0


def to_pixels(image):
    return image.mul(255).clamp(0, 255).to(torch.uint8)  # expect: dead-param


def preprocess(pixels):
    return (pixels.float() - MEAN) / STD


torch.manual_seed(110)
enhancer = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.Sigmoid())
segmenter = nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 4, 1))
optimizer = torch.optim.SGD([{"params": net.parameters()} for net in (enhancer, segmenter)], lr=0.1)

for _ in range(5):
    dark, mask = 0.2 * torch.rand(2, 3, 7, 7), torch.randint(4, (2, 7, 7))
    loss = F.cross_entropy(segmenter(preprocess(to_pixels(enhancer(dark)))), mask)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
