"""Train a one-class detector that pulls normal samples towards a fixed centre."""

import torch
from torch import nn


def radius(embedding, centre):
    return (embedding - centre).square().sum(dim=1)


torch.manual_seed(142)
normal = torch.randn(40, 5) + 1
model = nn.Sequential(nn.Linear(5, 8, bias=False), nn.LeakyReLU(), nn.Linear(8, 8, bias=False))
with torch.no_grad():
    centre = model(normal).mean(dim=0, keepdim=True)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for batch in normal.split(8):
    loss = radius(model(batch), centre).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
