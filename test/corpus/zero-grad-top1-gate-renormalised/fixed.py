"""Train a routed mixture of linear experts."""

import torch
import torch.nn.functional as F
from torch import nn


class Routed(nn.Module):
    def __init__(self, dim, experts, k):
        super().__init__()
        self.k = k
        self.router = nn.Linear(dim, experts, bias=False)
        self.experts = nn.Parameter(0.3 * torch.randn(experts, dim, 2))

    def route(self, x):
        weight, index = self.router(x).softmax(dim=-1).topk(self.k, dim=-1)
        total = weight.sum(dim=-1, keepdim=True)
        return weight / total, index

    def forward(self, x):
        weight, index = self.route(x)
        outputs = torch.einsum("bd,bkdo->bko", x, self.experts[index])
        return (weight.unsqueeze(-1) * outputs).sum(dim=1)


torch.manual_seed(122)
model = Routed(dim=5, experts=4, k=2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(5, 12, 5):
    optimizer.zero_grad()
    F.mse_loss(model(x), x[:, :2].abs()).backward()
    optimizer.step()
