"""Train node embeddings to predict whether any relation links two nodes."""

import torch
import torch.nn.functional as F
from torch import nn


class LinkModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.nodes = nn.Embedding(12, 6)
        self.relations = nn.Linear(6, 3)

    def forward(self, edges, probability=True):
        scores = self.relations(self.nodes(edges[0]) * self.nodes(edges[1]))
        return {"scores": scores.sigmoid() if probability else scores}  # expect: double-activation


torch.manual_seed(18)
model = LinkModel()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for edges in torch.randint(12, (5, 2, 16)):
    best = model(edges)["scores"].max(dim=1).values  # expect: double-activation
    linked = (edges.sum(0) % 2).float()
    loss = F.binary_cross_entropy_with_logits(best, linked)  # expect: double-activation
    opt.zero_grad()
    loss.backward()
    opt.step()
