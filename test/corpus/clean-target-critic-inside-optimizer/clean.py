"""Train a state-value function against a slowly moving copy of itself."""

import copy

import torch
import torch.nn.functional as F
from torch import nn


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.value = nn.Sequential(nn.Linear(4, 10), nn.Tanh(), nn.Linear(10, 1))
        self.lagged = copy.deepcopy(self.value)

    def loss(self, state, reward, following):
        with torch.no_grad():
            goal = reward + 0.95 * self.lagged(following)
        return F.mse_loss(self.value(state), goal)

    def follow(self, rate=0.05):
        for slow, fast in zip(self.lagged.parameters(), self.value.parameters(), strict=True):
            slow.data.copy_(rate * fast.data + (1 - rate) * slow.data)


torch.manual_seed(144)
model = Agent()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(5):
    loss = model.loss(torch.randn(8, 4), torch.randn(8, 1), torch.randn(8, 4))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    model.follow()
