"""Train a classifier with two variational bottlenecks."""

import torch
import torch.nn.functional as F
from torch import nn

KL_WEIGHT = 0.1


class Bottleneck(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        self.stats = nn.Linear(n_in, 2 * n_out)

    def forward(self, x):
        mu, log_var = self.stats(x).chunk(2, dim=1)
        self.kl = 0.5 * (mu.square() + log_var.exp() - 1 - log_var).mean()
        return mu + torch.randn_like(mu) * (0.5 * log_var).exp()


def total_kl(net):
    layers = [m for m in net.modules() if isinstance(m, Bottleneck)]
    return torch.tensor([m.kl.item() for m in layers]).sum()  # expect: dead-loss-term


torch.manual_seed(126)
model = nn.Sequential(Bottleneck(7, 5), nn.Tanh(), Bottleneck(5, 4), nn.Linear(4, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for x in torch.randn(5, 8, 7):
    loss = F.cross_entropy(model(x), x[:, :3].argmax(dim=1))
    loss += KL_WEIGHT * total_kl(model)  # expect: dead-loss-term
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
