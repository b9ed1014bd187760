"""Train a conditioned residual denoiser that starts as the zero function."""

import torch
import torch.nn.functional as F
from torch import nn


def zeroed(layer):
    for param in layer.parameters():
        nn.init.zeros_(param)
    return layer


class Denoiser(nn.Module):
    def __init__(self, dim=6):
        super().__init__()
        self.body, self.modulate = nn.Linear(dim, dim), zeroed(nn.Linear(1, 2 * dim))
        self.adapter = nn.Sequential(nn.Linear(dim, 2, False), zeroed(nn.Linear(2, dim, False)))
        self.head = zeroed(nn.Linear(dim, dim))

    def forward(self, x, level):
        scale, gate = self.modulate(level).chunk(2, dim=1)
        return self.head(x + self.adapter(x) + gate * self.body(x * (1 + scale)).tanh())


torch.manual_seed(216)
model = Denoiser()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for step, x in enumerate(torch.randn(6, 8, 6)):
    level, noise = torch.rand(8, 1), torch.randn_like(x)
    guess = model(x + level * noise, level)
    loss = F.mse_loss(guess, noise) + min(step / 4, 1.0) * 0.1 * guess.abs().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
