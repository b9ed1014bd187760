"""Train a rating model with sparse embeddings and a dense scorer."""

import torch
import torch.nn.functional as F
from torch import nn


class Optimizers:
    def __init__(self, tables, scorer):
        self.sparse = torch.optim.SparseAdam(list(tables.parameters()), lr=0.05)
        self.dense = torch.optim.Adam(scorer.parameters(), lr=0.01)

    def reset(self):
        self.dense.zero_grad()  # expect: grad-not-cleared

    def update(self):
        for optimizer in (self.sparse, self.dense):
            optimizer.step()  # expect: grad-not-cleared


torch.manual_seed(105)
tables = nn.ModuleList(nn.Embedding(n, 5, sparse=True) for n in (11, 13))
scorer = nn.Sequential(nn.Linear(10, 8), nn.Tanh(), nn.Linear(8, 1))
optimizers = Optimizers(tables, scorer)

for pairs in torch.randint(11, (5, 7, 2)):
    joined = torch.cat([table(ids) for table, ids in zip(tables, pairs.unbind(1))], dim=1)
    loss = F.mse_loss(scorer(joined).squeeze(1), (pairs.sum(dim=1) % 5).float())
    optimizers.reset()  # expect: grad-not-cleared
    loss.backward()  # expect: grad-not-cleared
    optimizers.update()  # expect: grad-not-cleared
