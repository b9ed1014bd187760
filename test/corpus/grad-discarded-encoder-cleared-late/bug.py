"""Train an autoencoder with separate optimizers for its two halves."""

import torch
import torch.nn.functional as F
from torch import nn


class Solver:
    def __init__(self):
        self.encoder = nn.Sequential(nn.Linear(9, 6), nn.Tanh(), nn.Linear(6, 3))
        self.decoder = nn.Sequential(nn.Linear(3, 6), nn.Tanh(), nn.Linear(6, 9))
        halves = (self.decoder, self.encoder)
        self.optimizers = [torch.optim.Adam(m.parameters(), lr=1e-2) for m in halves]

    def reset_grad(self):
        for optimizer in self.optimizers:
            optimizer.zero_grad()  # expect: grad-discarded

    def update(self, x):
        F.mse_loss(self.decoder(self.encoder(x)), x).backward()
        for optimizer in self.optimizers:
            optimizer.step()
            self.reset_grad()  # expect: grad-discarded


torch.manual_seed(108)
solver = Solver()
for batch in torch.randn(5, 8, 9):
    solver.update(batch)
