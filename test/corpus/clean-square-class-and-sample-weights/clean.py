"""Train a multi-label classifier with class weights and annotator confidence."""

import torch
import torch.nn.functional as F
from torch import nn


def weighted_bce(logits, tags, confidence):
    rarity = 1 / (tags.mean(dim=0) + 0.5)
    table = F.binary_cross_entropy_with_logits(logits, tags, reduction="none")
    per_sample = (table * rarity).mean(dim=1)
    return (per_sample * confidence).sum() / confidence.sum()


torch.manual_seed(141)
data = torch.randn(30, 6) * 3 + 1
data = (data - data.mean(dim=0)) / data.std(dim=0)
model = nn.Sequential(nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 6))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for rows in data.split(6):
    loss = weighted_bce(model(rows), (rows > 0.3).float(), torch.rand(6) + 0.5)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
