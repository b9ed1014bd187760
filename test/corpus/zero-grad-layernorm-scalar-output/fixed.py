"""Train a value network on observed returns."""

from itertools import pairwise

import torch
from torch import nn


def mlp(sizes):
    layers = []
    for n_in, n_out in pairwise(sizes):
        layers += [nn.Linear(n_in, n_out), nn.LayerNorm(n_out), nn.Tanh()]
    return nn.Sequential(*layers[:-2])


def value_loss(net, states, returns):
    return (net(states).squeeze(-1) - returns).square().mean()


torch.manual_seed(121)
critic = mlp([5, 12, 8, 1])
optimizer = torch.optim.Adam(critic.parameters(), lr=3e-3)
for states in torch.randn(5, 10, 5):
    optimizer.zero_grad()
    value_loss(critic, states, 1 + states[:, 0] - states[:, 1]).backward()
    optimizer.step()
