"""Train an importance-weighted autoencoder."""

import torch
import torch.distributions as D
from torch import nn


def mlp(n_in, hidden, n_out):
    return nn.Sequential(nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, n_out))


torch.manual_seed(67)
encoder, decoder = mlp(8, 10, 4), mlp(2, 10, 8)
opt = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=1e-2)
prior = D.Normal(0.0, 1.0)

for x in torch.rand(5, 6, 8).bernoulli():
    mu, log_sigma = encoder(x).chunk(2, -1)
    posterior = D.Normal(mu, log_sigma.exp())
    z = posterior.rsample((6,))
    likelihood = D.Bernoulli(logits=decoder(z)).log_prob(x).sum(-1)
    log_w = likelihood + (prior.log_prob(z) - posterior.log_prob(z)).sum(-1)
    loss = -(log_w.softmax(0).detach() * log_w).sum(0).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
