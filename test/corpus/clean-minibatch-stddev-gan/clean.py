"""Train a small GAN whose discriminator sees the spread of its batch."""

import torch
import torch.nn.functional as F
from torch import nn


class MinibatchSpread(nn.Module):
    def forward(self, x):
        spread = (x.var(dim=0, unbiased=False) + 1e-8).sqrt().mean()
        return torch.cat([x, spread.expand(len(x), 1)], dim=1)


def update(optimizer, *terms):
    optimizer.zero_grad()
    for term in terms:
        term.backward()
    optimizer.step()


torch.manual_seed(205)
generator = nn.Sequential(nn.Linear(3, 8), nn.LeakyReLU(0.2), nn.Linear(8, 2))
critic = nn.Sequential(nn.Linear(2, 7), nn.Tanh(), MinibatchSpread(), nn.Linear(8, 1))
g_opt = torch.optim.Adam(generator.parameters(), lr=2e-3, betas=(0.0, 0.99))
d_opt = torch.optim.Adam(critic.parameters(), lr=2e-3, betas=(0.0, 0.99))
for real in torch.randn(5, 6, 2) + 1:
    fake = generator(torch.randn(6, 3))
    update(d_opt, F.softplus(-critic(real)).mean(), F.softplus(critic(fake.detach())).mean())
    update(g_opt, F.softplus(-critic(fake)).mean())
