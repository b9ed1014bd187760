"""Train a classifier with manifold mixup."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(76)
layers = nn.ModuleList([nn.Linear(6, 8), nn.Linear(8, 8)])
head = nn.Linear(8, 3)
opt = torch.optim.SGD([*layers.parameters(), *head.parameters()], lr=0.1, momentum=0.9)
rng = np.random.default_rng(3)

for h in torch.randn(5, 8, 6):
    y, partner = h[:, :3].argmax(1), torch.randperm(8)
    lam, where = rng.beta(2.0, 2.0), rng.integers(2)
    for depth, layer in enumerate(layers):
        h = layer(h).relu()
        if depth == where:
            h = lam * h + (1 - lam) * h[partner]
    logits = head(h)
    loss = lam * F.cross_entropy(logits, y) + (1 - lam) * F.cross_entropy(logits, y[partner])
    opt.zero_grad()
    loss.backward()
    opt.step()
