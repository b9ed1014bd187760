"""Meta-learn an initialisation and inner step sizes for sine regression."""

import torch
import torch.nn.functional as F
from torch import nn


def task_loss(weights, phase):
    x = 4 * torch.rand(6, 1) - 2
    return F.mse_loss(torch.func.functional_call(model, weights, (x,)), torch.sin(x + phase))


def adapt(phase):
    weights = dict(model.named_parameters())
    grads = torch.autograd.grad(task_loss(weights, phase), weights.values(), create_graph=True)
    return {n: w - rate * g for (n, w), rate, g in zip(weights.items(), rates, grads)}


torch.manual_seed(203)
model = nn.Sequential(nn.Linear(1, 10), nn.Tanh(), nn.Linear(10, 1))
rates = nn.Parameter(torch.full((4,), 0.05))
optimizer = torch.optim.Adam([*model.parameters(), rates], lr=3e-3)
for phases in 3 * torch.rand(5, 2):
    optimizer.zero_grad()
    for phase in phases:
        (task_loss(adapt(phase), phase) / len(phases)).backward()
    optimizer.step()
