"""Train one regressor on a mixture of three data sources."""

import torch
import torch.nn.functional as F
from torch import nn


def backprop(net, batch, weight):
    x, y = batch
    loss = weight * F.huber_loss(net(x), y)
    loss.backward()
    return loss.item()


def sample(offset):
    x = torch.randn(6, 4) + offset
    return x, x[:, :2].cos()


torch.manual_seed(107)
sources = {"lab": (0.0, 0.5), "field": (1.0, 0.3), "simulated": (-1.0, 0.2)}
model = nn.Sequential(nn.Linear(4, 9), nn.Tanh(), nn.Linear(9, 2))
optimizer = torch.optim.RMSprop(model.parameters(), lr=5e-3)
history = []

for _ in range(5):
    model.zero_grad(set_to_none=False)
    log = {}
    for name, (offset, share) in sources.items():
        log[name] = backprop(model, sample(offset), share)
    optimizer.step()
    history.append(log)
