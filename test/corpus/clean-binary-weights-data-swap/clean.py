"""Train a network with binary weights and integer activations."""

import torch
import torch.nn.functional as F
from torch import nn


class Quantise(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, levels):
        return (x * levels).round().to(torch.int8).float() / levels

    @staticmethod
    def backward(ctx, grad):
        return grad, None


torch.manual_seed(150)
model = nn.ModuleList([nn.Linear(6, 9), nn.Linear(9, 3)])
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(5):
    real = model[0].weight.data.clone()
    model[0].weight.data.copy_(real.sign() * real.abs().mean())
    hidden = Quantise.apply(model[0](torch.randn(8, 6)).tanh(), 7)
    loss = F.cross_entropy(model[1](hidden), torch.randint(3, (8,)))
    optimizer.zero_grad()
    loss.backward()
    model[0].weight.data.copy_(real)
    optimizer.step()
