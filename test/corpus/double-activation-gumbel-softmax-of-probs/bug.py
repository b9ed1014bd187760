"""Train an autoencoder with categorical latents through the Gumbel relaxation."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(17)
encoder = nn.Sequential(nn.Linear(8, 12), nn.Unflatten(1, (3, 4)))
decoder = nn.Sequential(nn.Flatten(), nn.Linear(12, 8))
opt = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=1e-2)

for step, x in enumerate(torch.rand(5, 6, 8).round()):
    logits = encoder(x)
    q = F.softmax(logits, dim=-1)  # expect: double-activation
    z = F.gumbel_softmax(q, tau=max(0.5, 1 - 0.1 * step))  # expect: double-activation
    kl = (q * (4 * q + 1e-8).log()).sum((1, 2)).mean()
    loss = F.binary_cross_entropy_with_logits(decoder(z), x) + 0.1 * kl
    opt.zero_grad()
    loss.backward()
    opt.step()
