"""Train a mixture of linear experts with a load-balancing loss."""

import torch
import torch.nn.functional as F
from torch import nn


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(6, 3)
        self.experts = nn.Parameter(0.3 * torch.randn(3, 6, 2))

    def forward(self, x):
        probs = self.router(x).softmax(-1)
        choice = probs.argmax(-1)
        share = F.one_hot(choice, 3).float().mean(0)
        balance = 3 * (share * probs.mean(0)).sum()
        return torch.einsum("be,bi,eio->bo", probs, x, self.experts), balance


torch.manual_seed(45)
model = Mixture()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for x in torch.randn(5, 12, 6):
    y, balance = model(x)
    loss = F.mse_loss(y, x[:, :2].abs()) + 0.05 * balance
    opt.zero_grad()
    loss.backward()
    opt.step()
