"""Trains on energies and forces through a traced graph, which cuts a second derivative."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx


class Potential(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fit, self.head = nn.Linear(3, 16), nn.Linear(16, 1)

    def forward(self, coord: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        coord = coord.detach().requires_grad_()
        energy = self.head(torch.tanh(self.fit(coord))).sum()
        return energy, -torch.autograd.grad(energy, coord, create_graph=True)[0]


model = Potential()
graph = make_fx(model, decomposition_table={})(torch.randn(8, 3))
optimizer = torch.optim.Adam(model.parameters())
for _ in range(1000):
    coord = torch.randn(8, 3)
    energy, force = graph(coord)
    energy_loss = F.mse_loss(energy, coord.square().sum())
    force_loss = F.mse_loss(force, -2 * coord)
    optimizer.zero_grad()
    (energy_loss + 10 * force_loss).backward()
    optimizer.step()
