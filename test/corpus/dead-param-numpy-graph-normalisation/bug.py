"""Train a graph network that learns its own adjacency matrix from node embeddings."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


def row_normalise(adjacency):
    dense = adjacency.detach().cpu().numpy()  # expect: dead-param
    dense = dense / np.sum(dense, axis=1, keepdims=True)
    return torch.as_tensor(dense, dtype=torch.float32)  # expect: dead-param


class TrafficNet(nn.Module):
    def __init__(self, sensors=7):
        super().__init__()
        self.source = nn.Parameter(torch.randn(sensors, 3))
        self.sink = nn.Parameter(torch.randn(sensors, 3))
        self.lift, self.read = nn.Linear(4, 8), nn.Linear(8, 2)

    def forward(self, history):
        adjacency = row_normalise(F.softplus(self.source @ self.sink.T))
        return self.read(torch.einsum("nm,bmf->bnf", adjacency, self.lift(history)).tanh())


torch.manual_seed(105)
model = TrafficNet()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(5):
    window = torch.randn(5, 7, 6)
    loss = F.l1_loss(model(window[..., :4]), window[..., 4:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
