"""Train a temporal convolutional network to predict the next symbol."""

import torch
import torch.nn.functional as F
from torch import nn


class Trimmed(nn.Conv1d):
    def __init__(self, width, dilation):
        super().__init__(width, width, 3, padding=2 * dilation, dilation=dilation)

    def forward(self, x):
        return x + F.gelu(super().forward(x)[..., : -self.padding[0]])


class HalfKernel(nn.Conv1d):
    def __init__(self, n_in, n_out):
        super().__init__(n_in, n_out, 5)
        self.register_buffer("taps", (torch.arange(5) <= 2).float())

    def forward(self, x):
        return F.conv1d(x, self.weight * self.taps, self.bias, padding=2)


def predict(tokens):
    return stack(embed(tokens).mT)


torch.manual_seed(210)
embed = nn.Embedding(12, 6)
stack = nn.Sequential(Trimmed(6, 1), Trimmed(6, 2), HalfKernel(6, 12))
optimizer = torch.optim.Adam([embed.weight, *stack.parameters()], lr=1e-2)
for text in torch.randint(12, (5, 3, 10)):
    optimizer.zero_grad()
    F.cross_entropy(predict(text[:, :-1]), text[:, 1:]).backward()
    optimizer.step()
