"""Learn a fractional delay and gain that align two signals."""

import torch
import torch.nn.functional as F
from torch import nn


def sample_at(signal, position):
    left = position.floor()  # expect: zero-grad
    index = left.long().clamp(0, signal.size(1) - 2)
    fraction = left - index  # expect: zero-grad
    return torch.lerp(signal[:, index], signal[:, index + 1], fraction)


class Aligner(nn.Module):
    def __init__(self):
        super().__init__()
        self.delay = nn.Parameter(torch.tensor(1.3))
        self.gain = nn.Parameter(torch.tensor(0.8))

    def forward(self, signal):
        return self.gain * sample_at(signal, torch.arange(8) + self.delay)


torch.manual_seed(118)
model = Aligner()
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
for signal in torch.randn(5, 6, 12).cumsum(dim=2):
    optimizer.zero_grad()
    F.mse_loss(model(signal), signal[:, 2:10]).backward()
    optimizer.step()
