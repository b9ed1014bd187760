"""Train a GAN on points drawn from a stretched Gaussian."""

import torch
from torch import nn


def mlp(n_in, n_out, squash=False):
    layers = [nn.Linear(n_in, 10), nn.LeakyReLU(0.2), nn.Linear(10, n_out)]
    if squash:
        layers.append(nn.Sigmoid())  # expect: double-activation
    return nn.Sequential(*layers)


torch.manual_seed(126)
generator = mlp(3, 2)
discriminator = mlp(2, 1, squash=True)  # expect: double-activation
opt_g = torch.optim.Adam(generator.parameters(), lr=1e-3)
opt_d = torch.optim.Adam(discriminator.parameters(), lr=1e-3)
criterion = nn.BCEWithLogitsLoss()
truth = torch.cat([torch.ones(8), torch.zeros(8)])
for _ in range(5):
    real, fake = torch.randn(8, 2) * torch.tensor([2.0, 0.5]), generator(torch.randn(8, 3))
    on_real = discriminator(real)  # expect: double-activation
    on_fake = discriminator(fake.detach())  # expect: double-activation
    scores = torch.cat([on_real, on_fake])
    opt_d.zero_grad()
    criterion(scores.view(-1), truth).backward()  # expect: double-activation
    opt_d.step()
    opt_g.zero_grad()
    criterion(discriminator(fake).view(-1), truth[:8]).backward()  # expect: double-activation
    opt_g.step()
