"""Train a least-squares GAN on points in the plane."""

import torch
from torch import nn

torch.manual_seed(30)
generator = nn.Sequential(nn.Linear(3, 12), nn.ReLU(), nn.Linear(12, 2))
critic = nn.Sequential(nn.Linear(2, 12), nn.LeakyReLU(0.2), nn.Linear(12, 1))
g_opt = torch.optim.Adam(generator.parameters(), lr=2e-3, betas=(0.5, 0.999))
d_opt = torch.optim.Adam(critic.parameters(), lr=2e-3, betas=(0.5, 0.999))

for real in torch.randn(5, 8, 2) + 2:
    critic.zero_grad()
    (critic(real) - 1).square().mean().backward()  # expect: grad-discarded
    fake = generator(torch.randn(8, 3))
    d_opt.zero_grad()  # expect: grad-discarded
    critic(fake.detach()).square().mean().backward()
    d_opt.step()
    generator.zero_grad()
    (critic(fake) - 1).square().mean().backward()
    g_opt.step()
