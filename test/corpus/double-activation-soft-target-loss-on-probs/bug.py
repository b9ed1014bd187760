"""Train a classifier with mixup, running clean and mixed samples in one batch."""

import torch
import torch.nn.functional as F
from torch import nn


def soft_cross_entropy(scores, target):
    return -(target * scores.log_softmax(dim=-1)).sum(dim=-1).mean()  # expect: double-activation


def predict(net, x):
    return net(x).softmax(dim=-1)  # expect: double-activation


torch.manual_seed(130)
model = nn.Sequential(nn.Linear(6, 10), nn.GELU(), nn.Linear(10, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for _ in range(5):
    x, y = torch.randn(9, 6), F.one_hot(torch.randint(4, (9,)), 4).float()
    share, order = torch.rand(9, 1), torch.randperm(9)
    mixed_x, mixed_y = torch.lerp(x, x[order], share), torch.lerp(y, y[order], share)
    plain, mixed = predict(model, torch.cat([x, mixed_x])).split(9)
    accuracy = (plain.argmax(dim=1) == y.argmax(dim=1)).float().mean().item()
    loss = soft_cross_entropy(mixed, mixed_y)  # expect: double-activation
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
