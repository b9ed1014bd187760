"""Train a dense graph attention layer to classify nodes."""

import torch
import torch.nn.functional as F
from torch import nn


class GraphAttention(nn.Module):
    def __init__(self, width, classes):
        super().__init__()
        self.project = nn.Linear(width, classes, bias=False)
        self.left = nn.Parameter(torch.randn(classes, 1))
        self.right = nn.Parameter(torch.randn(classes))

    def forward(self, nodes, linked):
        values = self.project(nodes)
        scores = F.leaky_relu(values @ self.left + values @ self.right, 0.2)
        return scores.masked_fill(~linked, -1e9).softmax(dim=1) @ values


torch.manual_seed(139)
nodes, labels = torch.randn(8, 8), torch.randint(3, (8,))
linked = (torch.rand(8, 8) < 0.5) | torch.eye(8, dtype=torch.bool)
model = GraphAttention(8, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for _ in range(5):
    loss = F.cross_entropy(model(nodes, linked), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
