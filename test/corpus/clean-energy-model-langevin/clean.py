"""Train an energy-based model with contrastive divergence."""

import torch
from torch import nn

torch.manual_seed(98)
energy = nn.Sequential(nn.utils.spectral_norm(nn.Linear(2, 12)), nn.SiLU(), nn.Linear(12, 1))
opt = torch.optim.Adam(energy.parameters(), lr=1e-2, betas=(0.0, 0.999))


def langevin(x):
    energy.requires_grad_(False).eval()
    x.requires_grad = True
    for _ in range(3):
        energy(x).sum().backward()
        x.grad.data.clamp_(-0.03, 0.03)
        x.data.add_(-10 * x.grad.data + 0.005 * torch.randn_like(x))
        x.grad.zero_()
    energy.requires_grad_(True).train()
    return x.detach()


for real in 0.3 * torch.randn(5, 8, 2):
    low, high = energy(torch.cat([real, langevin(torch.rand(8, 2))])).chunk(2)
    loss = low.mean() - high.mean() + 0.1 * (low**2 + high**2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
