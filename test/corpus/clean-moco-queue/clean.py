"""Train an encoder with momentum contrast."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(60)
query = nn.Sequential(nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 4))
key = copy.deepcopy(query).requires_grad_(False)
queue = F.normalize(torch.randn(4, 12), dim=0)
opt = torch.optim.SGD(query.parameters(), lr=0.03, momentum=0.9, weight_decay=1e-4)

for step, x in enumerate(torch.randn(5, 4, 6)):
    q = F.normalize(query(x + 0.1 * torch.randn_like(x)), dim=1)
    with torch.no_grad():
        for pq, pk in zip(query.parameters(), key.parameters()):
            pk.data = pk.data * 0.99 + pq.data * 0.01
        order = torch.randperm(4)
        k = F.normalize(key((x + 0.1 * torch.randn_like(x))[order]), dim=1)[order.argsort()]
    positive = torch.einsum("nc,nc->n", q, k).unsqueeze(-1)
    negative = torch.einsum("nc,ck->nk", q, queue.clone().detach())
    loss = F.cross_entropy(torch.cat([positive, negative], 1) / 0.2, torch.zeros(4).long())
    start = 4 * step % 12
    queue[:, start : start + 4] = k.T
    opt.zero_grad()
    loss.backward()
    opt.step()
