"""Train a mixture layer in which the experts choose their tokens."""

import torch
import torch.nn.functional as F
from torch import nn


class ExpertChoice(nn.Module):
    def __init__(self, dim, experts, capacity):
        super().__init__()
        self.capacity = capacity
        self.router = nn.Linear(dim, experts, bias=False)
        self.experts = nn.ModuleList(nn.Linear(dim, dim) for _ in range(experts))

    def forward(self, x):
        tokens = x.flatten(0, 1)
        gates, rows = self.router(tokens).softmax(dim=1).topk(self.capacity, dim=0)
        result = tokens
        for expert, gate, row in zip(self.experts, gates.t(), rows.t()):
            result = result.index_add(0, row, gate.unsqueeze(1) * expert(tokens[row]).tanh())
        return result.view_as(x)


torch.manual_seed(207)
model = nn.Sequential(nn.Linear(2, 6), ExpertChoice(6, 3, 7), nn.Linear(6, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for x in torch.randn(5, 4, 5, 2):
    optimizer.zero_grad()
    F.mse_loss(model(x), x.abs()).backward()
    optimizer.step()
