"""Train a perceptron with hand-written momentum and weight decay."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(29)
model = nn.Sequential(nn.Linear(4, 9), nn.Tanh(), nn.Linear(9, 2))
velocity = [torch.zeros_like(p) for p in model.parameters()]


@torch.no_grad()
def update(lr=0.05):
    for p, v in zip(model.parameters(), velocity):
        v.mul_(0.9).add_(p.grad)
        p.sub_(lr * v)
        if p.dim() > 1:
            p.mul_(1 - lr * 1e-2)
        p.grad.zero_()


for x in torch.randn(5, 9, 4):
    loss = F.cross_entropy(model(x), (x[:, 0] > 0).long())
    loss.backward()
    update()
