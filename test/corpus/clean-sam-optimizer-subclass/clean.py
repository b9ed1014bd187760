"""Train a classifier with adaptive sharpness-aware minimisation."""

import torch
import torch.nn.functional as F
from torch import nn


class Sharpness(torch.optim.Optimizer):
    def __init__(self, params, radius, lr):
        super().__init__(params, {"radius": radius, "lr": lr})
        self.base = torch.optim.SGD(self.param_groups, lr=lr, momentum=0.9)

    @torch.no_grad()
    def step(self, closure):
        params = self.param_groups[0]["params"]
        saved = [p.clone() for p in params]
        norm = torch.stack([(p.abs() * p.grad).norm() for p in params]).norm()
        for p in params:
            p.add_(self.defaults["radius"] * p.square() * p.grad / (norm + 1e-12))
        self.zero_grad()
        with torch.enable_grad():
            closure()
        for p, old in zip(params, saved):
            p.copy_(old)
        self.base.step()


def backprop():
    F.cross_entropy(model(x), x[:, :3].argmax(dim=1)).backward()


torch.manual_seed(214)
model = nn.Sequential(nn.Linear(5, 9), nn.Tanh(), nn.Linear(9, 3))
optimizer = Sharpness(model.parameters(), radius=0.5, lr=0.05)
for _ in range(5):
    x = torch.randn(8, 5)
    backprop()
    optimizer.step(backprop)
    optimizer.zero_grad()
