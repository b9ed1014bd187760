"""Train a class-conditional denoising diffusion model with averaged weights."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import swa_utils


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.time, self.label = nn.Embedding(20, 4), nn.Embedding(4, 4)
        self.inp, self.out = nn.Conv2d(2, 4, 3, padding=1), nn.Conv2d(4, 1, 3, padding=1)

    def forward(self, x, guess, t, y):
        h = self.inp(torch.cat([x, guess], 1)) + (self.time(t) + self.label(y))[..., None, None]
        return self.out(F.silu(h))


torch.manual_seed(68)
model = Denoiser()
ema = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.99)).eval()
alpha_bar = torch.cumprod(1 - torch.linspace(1e-3, 0.2, 20), 0)
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)

for x in torch.randn(5, 4, 1, 4, 4):
    t, noise = torch.randint(20, (4,)), torch.randn_like(x)
    y = torch.randint(3, (4,)).masked_fill(torch.rand(4) < 0.2, 3)
    a = alpha_bar.gather(0, t).reshape(-1, 1, 1, 1)
    noisy, guess = a.sqrt() * x + (1 - a).sqrt() * noise, torch.zeros_like(x)
    if torch.rand(()) < 0.5:
        with torch.no_grad():
            guess = model(noisy, guess, t, y)
    loss = F.mse_loss(model(noisy, guess, t, y), noise)
    opt.zero_grad()
    loss.backward()
    opt.step()
    ema.update_parameters(model)
