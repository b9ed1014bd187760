"""Train a ranker on every ordered pair of documents for a query."""

import torch
import torch.nn.functional as F
from torch import nn


def pairwise_logistic(scores, grades):
    margins = scores - scores.squeeze(1)
    better = grades[:, None] > grades
    return (F.softplus(-margins) * better).sum() / better.sum().clamp(min=1)


torch.manual_seed(135)
model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1, bias=False))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(5):
    documents = torch.randn(8, 8)
    grades = documents[:, 0].mul(2).round()
    loss = pairwise_logistic(model(documents), grades)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
