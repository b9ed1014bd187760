"""Train a variational autoencoder with KL warm-up and free bits."""

import torch
import torch.nn.functional as F
from torch import nn


def mlp(n_in, hidden, n_out):
    return nn.Sequential(nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, n_out))


torch.manual_seed(66)
encoder, decoder = mlp(10, 12, 6), nn.Sequential(mlp(3, 12, 10), nn.Sigmoid())
opt = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=1e-2)


def kl_weight(step, delay=3, ramp=4):
    return min(1.0, max(0.0, (step - delay) / ramp))


for step, x in enumerate(torch.rand(8, 10, 10)):
    mu, log_var = encoder(x).chunk(2, dim=1)
    z = mu + torch.randn_like(mu) * torch.exp(0.5 * log_var)
    kl = -0.5 * (1 + log_var - mu.pow(2) - log_var.exp())
    recon = F.binary_cross_entropy(decoder(z), x, reduction="sum") / len(x)
    loss = recon + kl_weight(step) * kl.mean(0).clamp(min=0.02).sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
