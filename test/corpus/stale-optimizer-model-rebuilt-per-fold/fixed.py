"""Cross-validate a regression network over two folds."""

import torch
import torch.nn.functional as F
from torch import nn


def build():
    return nn.Sequential(nn.Linear(5, 10), nn.ReLU(), nn.Linear(10, 1))


torch.manual_seed(25)
features = torch.randn(2, 16, 5)
targets = features.sum(-1, keepdim=True)
model = build()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for fold in range(2):
    model = build()
    opt = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(4):
        loss = F.mse_loss(model(features[fold]), targets[fold])
        model.zero_grad()
        loss.backward()
        opt.step()
    with torch.no_grad():
        print(F.mse_loss(model(features[1 - fold]), targets[1 - fold]).item())
