"""Train a stochastic autoencoder whose codes are matched to a prior by their moments."""

import torch
import torch.distributions as D
import torch.nn.functional as F
from torch import nn


class AutoEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(10, 12), nn.ELU(), nn.Linear(12, 6))
        self.decoder = nn.Sequential(nn.Linear(3, 12), nn.ELU(), nn.Linear(12, 10))

    def forward(self, x):
        mean, spread = self.encoder(x).chunk(2, dim=-1)
        z = D.Normal(mean, F.softplus(spread)).sample()  # expect: dead-param
        return self.decoder(z), z


torch.manual_seed(1)
model = AutoEncoder()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for x in torch.randn(5, 12, 10):
    recon, z = model(x)
    loss = F.mse_loss(recon, x) + z.mean(0).square().sum() + (z.var(0) - 1).square().sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
