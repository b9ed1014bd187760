"""Meta-learn a regressor by moving it towards task-adapted copies."""

import copy

import torch
import torch.nn.functional as F
from torch import nn


def adapted_copy(net, slope):
    learner = copy.deepcopy(net)
    inner = torch.optim.SGD(learner.parameters(), lr=0.05)
    for x in torch.randn(2, 6, 3):
        inner.zero_grad()
        F.mse_loss(learner(x), x @ slope).backward()
        inner.step()
    return learner


torch.manual_seed(204)
model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
outer = torch.optim.SGD(model.parameters(), lr=0.5)
for slope in torch.randn(5, 3, 2):
    learner = adapted_copy(model, slope)
    for slow, fast in zip(model.parameters(), learner.parameters()):
        slow.grad = (slow - fast).detach()
    outer.step()
