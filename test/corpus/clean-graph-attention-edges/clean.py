"""Train a graph attention network to label nodes."""

import torch
import torch.nn.functional as F
from torch import nn


class GraphAttention(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        self.project, self.score = nn.Linear(n_in, n_out), nn.Linear(2 * n_out, 1)

    def forward(self, nodes, edges):
        source, target = edges
        h = self.project(nodes)
        raw = self.score(torch.cat([h[source], h[target]], dim=1)).tanh().exp()
        total = raw.new_zeros(len(h), 1).index_add(0, target, raw)
        return torch.zeros_like(h).index_add(0, target, h[source] * raw / total[target])


torch.manual_seed(206)
nodes, labels = torch.randn(12, 5), torch.randint(3, (12,))
edges = torch.cat([torch.randint(12, (2, 26)), torch.arange(12).expand(2, -1)], dim=1)
known = torch.arange(12) < 8
layers = nn.ModuleList([GraphAttention(5, 7), GraphAttention(7, 3)])
optimizer = torch.optim.Adam(layers.parameters(), lr=1e-2)
for _ in range(5):
    logits = layers[1](F.elu(layers[0](nodes, edges)), edges)
    optimizer.zero_grad()
    F.cross_entropy(logits[known], labels[known]).backward()
    optimizer.step()
