"""Train a prototypical network on three-way episodes."""

import torch
import torch.nn.functional as F
from torch import nn


def episode(ways=3, shots=5):
    samples = torch.randn(ways, 1, 6) + 0.5 * torch.randn(ways, shots, 6)
    return samples[:, :2], samples[:, 2:].flatten(0, 1), torch.arange(ways).repeat_interleave(3)


def class_scores(net, support, query):
    prototypes = net(support).mean(dim=1)
    gaps = net(query).unsqueeze(1) - prototypes.unsqueeze(0)
    return -gaps.square().sum(dim=-1)  # expect: loss-input


torch.manual_seed(132)
model = nn.Sequential(nn.Linear(6, 10), nn.ReLU(), nn.Linear(10, 4, bias=False))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(5):
    support, query, labels = episode()
    loss = F.nll_loss(class_scores(model, support, query), labels)  # expect: loss-input
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
