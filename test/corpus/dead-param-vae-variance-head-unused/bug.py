"""Train a variational autoencoder on binary vectors."""

import torch
from torch import nn
from torch.distributions import Bernoulli, Normal, kl_divergence
from torch.utils.data import DataLoader


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(10, 8), nn.ELU())
        self.fc21 = nn.Linear(8, 3)
        self.fc22 = nn.Linear(8, 3)  # expect: dead-param
        self.decoder = nn.Linear(3, 10)

    def forward(self, x):
        hidden = self.trunk(x)
        posterior = Normal(self.fc21(hidden), self.fc21(hidden).mul(0.5).exp())
        likelihood = Bernoulli(logits=self.decoder(posterior.rsample()))
        return kl_divergence(posterior, Normal(0.0, 1.0)).sum(1) - likelihood.log_prob(x).sum(1)


torch.manual_seed(113)
model = VAE()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for batch in DataLoader(torch.rand(30, 10).round(), batch_size=6, shuffle=True):
    loss = model(batch).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
