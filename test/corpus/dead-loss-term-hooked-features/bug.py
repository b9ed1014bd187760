"""Distil a teacher's hidden features into a student classifier."""

import torch
import torch.nn.functional as F
from torch import nn

HINT_WEIGHT = 2.0
features = {}


def tap(name):
    def hook(module, inputs, output):
        features[name] = output.detach().flatten(1)  # expect: dead-loss-term

    return hook


def make_net(name):
    net = nn.Sequential(nn.Conv1d(2, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(20, 3))
    net[1].register_forward_hook(tap(name))
    return net


torch.manual_seed(127)
teacher, student = make_net("teacher").requires_grad_(False).eval(), make_net("student")
optimizer = torch.optim.SGD(student.parameters(), lr=0.1)
for x in torch.randn(5, 6, 2, 7):
    labels = teacher(x).argmax(dim=1)
    task = F.cross_entropy(student(x), labels)
    hint = F.mse_loss(features["student"], features["teacher"])  # expect: dead-loss-term
    optimizer.zero_grad()
    (task + HINT_WEIGHT * hint).backward()  # expect: dead-loss-term
    optimizer.step()
