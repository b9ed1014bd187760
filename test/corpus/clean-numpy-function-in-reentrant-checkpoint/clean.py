"""Train a regressor whose activation is computed in NumPy and recomputed on demand."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


class Asinh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.values = x.detach().numpy().copy()
        return torch.from_numpy(np.arcsinh(ctx.values))

    @staticmethod
    def backward(ctx, grad):
        return torch.from_numpy(grad.numpy() / np.sqrt(1 + ctx.values**2))


def body(x):
    return Asinh.apply(model[0](x))


torch.manual_seed(160)
model = nn.ModuleList([nn.Linear(4, 7), nn.Linear(7, 1)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for _ in range(5):
    x = torch.randn(9, 4)
    y = x.prod(dim=1)
    hidden = checkpoint(body, x.requires_grad_(), use_reentrant=True)
    loss = F.mse_loss(model[1](hidden).squeeze(1), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
