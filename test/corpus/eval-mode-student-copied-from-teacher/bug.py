"""Adapt a copy of a pretrained classifier while staying close to the original."""

import copy

import torch
import torch.nn.functional as F
from torch import nn


def load_pretrained():
    net = nn.Sequential(nn.Linear(6, 14), nn.GELU(), nn.Dropout(0.2), nn.Linear(14, 4))
    return net.requires_grad_(False).eval()  # expect: eval-mode


def trainable_copy(net):
    return copy.deepcopy(net).requires_grad_(True)  # expect: eval-mode


def objective(x, y):
    logits = student(x)  # expect: eval-mode
    with torch.no_grad():
        reference = teacher(x).softmax(dim=1)
    drift = F.kl_div(logits.log_softmax(dim=1), reference, reduction="batchmean")
    return F.cross_entropy(logits, y) + 0.5 * drift


torch.manual_seed(112)
teacher = load_pretrained()
student = trainable_copy(teacher)  # expect: eval-mode
optimizer = torch.optim.AdamW(student.parameters(), lr=1e-2)
for batch in torch.randn(5, 9, 6):
    optimizer.zero_grad()
    objective(batch, batch[:, :4].argmax(dim=1)).backward()
    optimizer.step()
