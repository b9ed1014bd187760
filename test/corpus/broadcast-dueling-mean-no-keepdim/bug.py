"""Train a dueling Q-network on stored returns."""

import torch
import torch.nn.functional as F
from torch import nn


class Dueling(nn.Module):
    def __init__(self, actions):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 12), nn.ReLU())
        self.value = nn.Linear(12, 1)
        self.advantage = nn.Linear(12, actions)

    def forward(self, state):
        h = self.body(state)
        advantage = self.advantage(h)
        return self.value(h) + advantage - advantage.mean(1)  # expect: broadcast|batch-mixing


torch.manual_seed(10)
model = Dueling(6)
opt = torch.optim.RMSprop(model.parameters(), lr=1e-3)

for state in torch.randn(5, 6, 4):
    action = torch.randint(6, (6, 1))
    loss = F.smooth_l1_loss(model(state).gather(1, action), state[:, :1] * action)
    opt.zero_grad()
    loss.backward()
    opt.step()
