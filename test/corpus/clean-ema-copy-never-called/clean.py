"""Train a flow-matching model while keeping averaged weights for sampling."""

import copy

import torch
import torch.nn.functional as F
from torch import nn


class Flow(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 12), nn.SiLU(), nn.Linear(12, 2))
        self.averaged = copy.deepcopy(self.net)

    @torch.no_grad()
    def average(self):
        torch._foreach_lerp_(list(self.averaged.parameters()), list(self.net.parameters()), 0.1)


torch.manual_seed(145)
model = Flow()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for _ in range(5):
    noise, data, t = torch.randn(8, 2), torch.rand(8, 2), torch.rand(8, 1)
    velocity = model.net(torch.cat([torch.lerp(noise, data, t), t], dim=1))
    loss = F.mse_loss(velocity, data - noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    model.average()
