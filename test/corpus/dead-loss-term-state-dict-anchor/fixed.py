"""Train on a second task while anchoring the weights to those of the first."""

import torch
import torch.nn.functional as F
from torch import nn

ANCHOR_WEIGHT = 5.0


class Consolidation:
    def __init__(self, net):
        self.anchor = {n: p.detach().clone() for n, p in net.named_parameters()}
        self.importance = {n: torch.rand_like(p) for n, p in self.anchor.items()}

    def penalty(self, net):
        current = dict(net.named_parameters())
        gaps = {n: current[n] - old for n, old in self.anchor.items()}
        return sum((self.importance[n] * gap.square()).sum() for n, gap in gaps.items())


torch.manual_seed(128)
model = nn.Sequential(nn.Linear(5, 9), nn.Tanh(), nn.Linear(9, 3))
memory = Consolidation(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for x in torch.randn(5, 8, 5):
    task = F.cross_entropy(model(x), x[:, 2:].argmax(dim=1))
    loss = task + ANCHOR_WEIGHT * memory.penalty(model)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
