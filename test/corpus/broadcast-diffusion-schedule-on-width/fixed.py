"""Train a convolutional denoiser with a DDPM noise schedule."""

import torch
import torch.nn.functional as F
from torch import nn


class Schedule:
    def __init__(self, levels):
        self.kept = torch.cumprod(1 - torch.linspace(0.02, 0.3, levels), dim=0)

    def corrupt(self, images, noise, t):
        kept = self.kept.gather(0, t).view(-1, 1, 1, 1)
        return kept.sqrt() * images + (1 - kept).sqrt() * noise


torch.manual_seed(118)
schedule = Schedule(12)
model = nn.Sequential(nn.Conv2d(3, 5, 3, padding=1), nn.SiLU(), nn.Conv2d(5, 2, 3, padding=1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for _ in range(5):
    images = torch.rand(8, 2, 8, 8)
    noise, t = torch.randn_like(images), torch.randint(12, (len(images),))
    clock = (t / 12).view(-1, 1, 1, 1).expand(-1, 1, 8, 8)
    guess = model(torch.cat([schedule.corrupt(images, noise, t), clock], dim=1))
    loss = F.mse_loss(guess, noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
