"""Train a small ensemble of classifiers jointly."""

import torch
import torch.nn.functional as F
from torch import nn


class Ensemble(nn.Module):
    def __init__(self, members):
        super().__init__()
        self.members = nn.ModuleList(
            nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 4)) for _ in range(members)
        )

    def forward(self, x):
        votes = [member(x).softmax(-1) for member in self.members]
        return torch.stack(votes).mean(0)


torch.manual_seed(15)
model = Ensemble(3)
opt = torch.optim.SGD(model.parameters(), lr=0.1)

for x in torch.randn(5, 10, 6):
    loss = F.nll_loss(model(x).log(), x[:, :4].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
