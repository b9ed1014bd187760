"""Clone a continuous controller with a Gaussian policy."""

import torch
import torch.distributions as D
from torch import nn


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = nn.Sequential(nn.Linear(5, 12), nn.Tanh(), nn.Linear(12, 2))
        self.log_std = nn.Parameter(torch.zeros(2))

    def forward(self, state):
        return D.Normal(self.mean(state), self.log_std.exp())


torch.manual_seed(24)
policy = Policy()
opt = torch.optim.Adam(policy.parameters(), lr=1e-2)

for state in torch.randn(5, 8, 5):
    loss = -policy(state).log_prob(state[:, :2].tanh()).sum(-1).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
