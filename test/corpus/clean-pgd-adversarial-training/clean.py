"""Train a classifier on adversarially perturbed inputs."""

import torch
import torch.nn.functional as F
from torch import nn


def attack(net, x, y, radius=0.1):
    net.eval()
    delta = torch.zeros_like(x, requires_grad=True)
    for _ in range(2):
        F.cross_entropy(net(x + delta), y).backward()
        delta.data = (delta + 0.06 * delta.grad.sign()).clamp(-radius, radius)
        delta.grad.zero_()
    net.train()
    return (x + delta).detach()


torch.manual_seed(202)
stem = [nn.Linear(6, 10, bias=False), nn.BatchNorm1d(10), nn.ReLU(), nn.Dropout(0.1)]
model = nn.Sequential(*stem, nn.Linear(10, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for x in torch.randn(5, 8, 6):
    y = x[:, :3].argmax(dim=1)
    hard = attack(model, x, y)
    optimizer.zero_grad()
    F.cross_entropy(model(hard), y).backward()
    optimizer.step()
