"""Train a small diffusion model to predict the noise added to planar points."""

import torch
import torch.nn.functional as F
from torch import nn


def like(value, reference):
    return torch.tensor(value, dtype=reference.dtype, device=reference.device)  # expect: dead-param


class Denoiser(nn.Module):
    def __init__(self, levels, width=12):
        super().__init__()
        self.time = nn.Sequential(nn.Embedding(levels, width), nn.SiLU(), nn.Linear(width, width))
        self.inner, self.outer = nn.Linear(2, width), nn.Linear(width, 2)

    def forward(self, x, t):
        hidden = self.inner(x)
        return self.outer(F.silu(hidden + like(self.time(t), hidden)))


torch.manual_seed(106)
kept = torch.cumprod(1 - torch.linspace(0.01, 0.3, 10), dim=0)
model = Denoiser(len(kept))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for _ in range(5):
    points, noise, t = torch.rand(9, 2), torch.randn(9, 2), torch.randint(10, (9,))
    level = kept[t, None]
    noisy = level.sqrt() * points + (1 - level).sqrt() * noise
    loss = F.mse_loss(model(noisy, t), noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
