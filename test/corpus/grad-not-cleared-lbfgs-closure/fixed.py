"""Optimise an image to match the Gram matrix of a texture."""

import torch
import torch.nn.functional as F
from torch import nn


def gram(features):
    flat = features.flatten(2)
    return flat @ flat.mT / flat.size(-1)


torch.manual_seed(27)
extractor = nn.Sequential(nn.Conv2d(3, 5, 3), nn.Tanh()).requires_grad_(False)
target = gram(extractor(torch.rand(1, 3, 6, 6)))
image = nn.Parameter(torch.randn(1, 3, 6, 6))
opt = torch.optim.LBFGS([image], lr=0.1, max_iter=2)


def closure():
    opt.zero_grad()
    loss = 100 * F.mse_loss(gram(extractor(image)), target)
    loss.backward()
    return loss


for _ in range(5):
    opt.step(closure)
