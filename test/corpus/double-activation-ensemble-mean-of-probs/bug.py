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
        votes = [member(x).softmax(-1) for member in self.members]  # expect: double-activation
        return torch.stack(votes).mean(0)


torch.manual_seed(15)
model = Ensemble(3)
opt = torch.optim.SGD(model.parameters(), lr=0.1)

for x in torch.randn(5, 10, 6):
    loss = F.cross_entropy(model(x), x[:, :4].argmax(1))  # expect: double-activation
    opt.zero_grad()
    loss.backward()
    opt.step()
