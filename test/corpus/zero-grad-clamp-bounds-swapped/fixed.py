"""Train a regressor that predicts its own noise level."""

import torch
import torch.nn.functional as F
from torch import nn


class Regressor(nn.Module):
    def __init__(self, bounds=(-6.0, 2.0)):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 10), nn.Tanh())
        self.mean = nn.Linear(10, 1)
        self.log_var = nn.Linear(10, 1)
        self.bounds = bounds

    def forward(self, x):
        h = self.body(x)
        return self.mean(h), self.log_var(h).clamp(*self.bounds).exp()


torch.manual_seed(40)
model = Regressor()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for x in torch.randn(5, 10, 3):
    mean, variance = model(x)
    loss = F.gaussian_nll_loss(mean, x[:, :1] + x[:, 1:2] * torch.randn(10, 1), variance)
    opt.zero_grad()
    loss.backward()
    opt.step()
