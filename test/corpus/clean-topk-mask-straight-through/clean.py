"""Train a classifier together with a selector that keeps three input features."""

import torch
import torch.nn.functional as F
from torch import nn


def hard_mask(scores, keep):
    soft = scores.sigmoid()
    hard = torch.zeros_like(soft).scatter_(0, soft.topk(keep).indices, 1.0)
    return (hard - soft).detach() + soft


torch.manual_seed(151)
scores = nn.Parameter(0.1 * torch.randn(8))
model = nn.Linear(8, 2)
optimizer = torch.optim.SGD([scores, *model.parameters()], lr=0.1)

for _ in range(5):
    x = torch.randn(8, 8)
    loss = F.cross_entropy(model(x * hard_mask(scores, 3)), (x[:, 2] > 0).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
