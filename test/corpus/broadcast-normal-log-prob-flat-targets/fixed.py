"""Train a regressor that predicts both a mean and an uncertainty."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Normal


class Heteroscedastic(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 10), nn.Tanh(), nn.Linear(10, 2))

    def forward(self, x):
        mean, spread = self.body(x).unbind(dim=-1)
        return Normal(mean, F.softplus(spread) + 1e-3)


torch.manual_seed(120)
model = Heteroscedastic()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(5):
    x = torch.randn(14, 3)
    y = x.sum(dim=1) + 0.3 * x[:, 0] * torch.randn(14)
    loss = -model(x).log_prob(y).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
