"""Train a sparse autoencoder whose dictionary atoms keep unit length."""

import torch
import torch.nn.functional as F
from torch import nn


class SparseAutoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(6, 12)
        self.atoms = nn.Parameter(torch.randn(12, 6))

    @torch.no_grad()
    def constrain(self):
        self.atoms = nn.Parameter(F.normalize(self.atoms, dim=1))  # expect: stale-optimizer

    def forward(self, x):
        code = self.encode(x).relu()
        return F.mse_loss(code @ self.atoms, x) + 0.01 * code.sum(1).mean()


torch.manual_seed(26)
model = SparseAutoencoder()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)  # expect: stale-optimizer

for x in torch.randn(5, 12, 6):
    model.zero_grad()
    model(x).backward()
    opt.step()
    model.constrain()  # expect: stale-optimizer
