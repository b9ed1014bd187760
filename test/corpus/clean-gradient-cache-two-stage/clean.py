"""Train a retrieval encoder with a large contrastive batch, one chunk at a time."""

import torch
import torch.nn.functional as F
from torch import nn


def contrastive(embeddings):
    queries, passages = F.normalize(embeddings, dim=1).chunk(2)
    return F.cross_entropy(queries @ passages.T / 0.2, torch.arange(len(queries)))


torch.manual_seed(159)
model = nn.Sequential(nn.Linear(5, 10), nn.Tanh(), nn.Linear(10, 6))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(5):
    queries = torch.randn(6, 5)
    chunks = torch.cat([queries, queries + 0.3 * torch.randn(6, 5)]).split(4)
    with torch.no_grad():
        cached = torch.cat([model(chunk) for chunk in chunks])
    optimizer.zero_grad()
    contrastive(cached.requires_grad_()).backward()
    for chunk, grad in zip(chunks, cached.grad.split(4), strict=True):
        model(chunk).backward(grad)
    optimizer.step()
