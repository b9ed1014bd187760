"""Train a shared trunk on a regression task and a classification task."""

import torch
import torch.nn.functional as F
from torch import nn


class BalancedLoss(nn.Module):
    def __init__(self, tasks):
        super().__init__()
        self.log_vars = nn.Parameter(torch.zeros(tasks))  # expect: not-in-optimizer

    def forward(self, losses):
        stacked = torch.stack(list(losses.values()))
        return (stacked * torch.exp(-self.log_vars) + self.log_vars).sum()


def build(lr):
    net = nn.Sequential(nn.Linear(7, 12), nn.GELU(), nn.Linear(12, 4))
    balance = BalancedLoss(2)  # expect: not-in-optimizer
    params = list(net.parameters())  # expect: not-in-optimizer
    return net, balance, torch.optim.Adam(params, lr=lr)  # expect: not-in-optimizer


torch.manual_seed(101)
model, criterion, optimizer = build(1e-2)
for x in torch.randn(5, 6, 7):
    depth, logits = model(x).split([1, 3], dim=1)
    parts = {
        "depth": F.l1_loss(depth, x.norm(dim=1, keepdim=True)),
        "label": F.cross_entropy(logits, x[:, :3].argmax(dim=1)),
    }
    model.zero_grad()
    criterion.zero_grad()
    criterion(parts).backward()
    optimizer.step()
