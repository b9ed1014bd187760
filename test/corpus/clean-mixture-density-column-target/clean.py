"""Train a mixture density network on a one-to-many mapping."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Normal


def mixture_nll(raw, y):
    weight, mean, spread = raw.chunk(3, dim=1)
    components = Normal(mean, F.softplus(spread) + 0.05).log_prob(y)
    return -torch.logsumexp(weight.log_softmax(dim=1) + components, dim=1).mean()


torch.manual_seed(140)
model = nn.Sequential(nn.Linear(1, 10), nn.Tanh(), nn.Linear(10, 3 * 5))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for _ in range(5):
    y = torch.rand(5, 1)
    x = y + 0.3 * torch.sin(6 * y)
    loss = mixture_nll(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
