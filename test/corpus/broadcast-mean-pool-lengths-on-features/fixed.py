"""Train a sentence classifier that averages the embeddings of unpadded tokens."""

import torch
import torch.nn.functional as F
from torch import nn


def masked_mean(vectors, present):
    total = (vectors * present.unsqueeze(-1)).sum(dim=1)
    count = present.sum(dim=1, keepdim=True).clamp(min=1)
    return total / count


torch.manual_seed(123)
model = nn.ModuleDict({"embed": nn.Embedding(20, 8, padding_idx=0), "head": nn.Linear(8, 3)})
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(5):
    lengths = torch.randint(1, 7, (8, 1))
    tokens = torch.randint(1, 20, (8, 6)) * (torch.arange(6) < lengths)
    sentence = masked_mean(model["embed"](tokens), tokens.ne(0).float())
    loss = F.cross_entropy(model["head"](sentence), tokens[:, 0] % 3)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
