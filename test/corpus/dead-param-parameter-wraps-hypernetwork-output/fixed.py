"""Train a hypernetwork that produces the kernel of a convolution from a task code."""

import torch
import torch.nn.functional as F
from torch import nn


class HyperConv(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = nn.Sequential(nn.Linear(3, 10), nn.Tanh(), nn.Linear(10, 4 * 2 * 3))
        self.kernel = None

    def condition(self, code):
        flat = self.generator(code)
        self.kernel = flat.view(4, 2, 3)

    def forward(self, x):
        return F.conv1d(x, self.kernel).relu().mean(dim=2)


torch.manual_seed(107)
conv, head = HyperConv(), nn.Linear(4, 5)
optimizer = torch.optim.Adam([*conv.generator.parameters(), *head.parameters()], lr=1e-2)

for _ in range(5):
    conv.condition(torch.randn(3))
    loss = F.cross_entropy(head(conv(torch.randn(6, 2, 9))), torch.randint(5, (6,)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
