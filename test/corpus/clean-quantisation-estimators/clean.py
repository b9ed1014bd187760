"""Train a network with binary weights and quantised activations."""

import torch
import torch.nn.functional as F
from torch import nn


class Binarise(torch.autograd.Function):
    @staticmethod
    def forward(ctx, weight):
        ctx.save_for_backward(weight)
        return weight.sign()

    @staticmethod
    def backward(ctx, grad):
        return grad * (ctx.saved_tensors[0].abs() <= 1)


class QuantisedBlock(nn.Linear):
    def forward(self, x):
        levels = 7 * x.tanh()
        levels = levels.round().detach() + (levels - levels.detach())
        branch = F.linear(levels / 7, Binarise.apply(self.weight) * self.weight.abs().mean())
        if self.training:
            branch = branch * (0.8 + torch.rand(len(x), 1)).floor() / 0.8
        return branch + x


torch.manual_seed(221)
model = nn.Sequential(nn.Linear(5, 7), QuantisedBlock(7, 7, bias=False), nn.Linear(7, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for x in torch.randn(5, 8, 5):
    optimizer.zero_grad()
    F.cross_entropy(model(x), x[:, :3].argmax(dim=1)).backward()
    optimizer.step()
