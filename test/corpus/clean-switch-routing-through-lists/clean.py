"""Train a switch layer that sends each token to a single expert."""

import torch
import torch.nn.functional as F
from torch import nn


class Switch(nn.Module):
    def __init__(self, width=5, experts=6):
        super().__init__()
        self.router = nn.Linear(width, experts)
        self.experts = nn.ModuleList(nn.Linear(width, width) for _ in range(experts))

    def forward(self, tokens):
        gate, choice = self.router(tokens).softmax(dim=-1).max(dim=-1)
        out = torch.zeros_like(tokens)
        for number in choice.unique().tolist():
            rows = torch.where(choice == number)[0]
            out[rows] = gate[rows, None] * self.experts[number](tokens[rows])
        return out


torch.manual_seed(149)
model = Switch()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for _ in range(12):
    tokens = torch.randn(4, 5)
    loss = F.mse_loss(model(tokens), tokens.roll(1, dims=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
