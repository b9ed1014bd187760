"""Train a classifier whose predictions should agree across two noisy views."""

import torch
import torch.nn.functional as F
from torch import nn


def consistency(a, b):
    a, b = a.softmax(1), b.softmax(1)
    b = b.detach()
    return F.mse_loss(a, b)


torch.manual_seed(46)
model = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Dropout(0.2), nn.Linear(12, 3))
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for known, unknown in torch.randn(5, 2, 6, 6):
    views = [model(unknown + 0.2 * torch.randn_like(unknown)) for _ in range(2)]
    losses = {"labels": F.cross_entropy(model(known), known[:, :3].argmax(1))}
    losses["agreement"] = 5 * consistency(*views)
    opt.zero_grad()
    sum(losses.values()).backward()
    opt.step()
