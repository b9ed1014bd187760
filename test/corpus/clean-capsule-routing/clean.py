"""Train a capsule classifier with routing by agreement."""

import torch
import torch.nn.functional as F
from torch import nn


def squash(s):
    size = s.square().sum(-1, keepdim=True)
    return size / (1 + size) * s / (size + 1e-8).sqrt()


torch.manual_seed(100)
primary = nn.Linear(6, 16)
transform = nn.Parameter(0.5 * torch.randn(3, 4, 4, 4))
opt = torch.optim.Adam([*primary.parameters(), transform], lr=1e-2)

for x in torch.randn(5, 4, 6):
    votes = torch.einsum("bid,oide->obie", squash(primary(x).view(4, 4, 4)), transform)
    logits, fixed = torch.zeros(3, 4, 4, 1), votes.detach()
    for _ in range(2):
        parents = squash((logits.softmax(0) * fixed).sum(2, keepdim=True))
        logits = logits + (fixed * parents).sum(-1, keepdim=True)
    length = squash((logits.softmax(0) * votes).sum(2)).norm(dim=-1).t()
    hot = F.one_hot(x[:, :3].argmax(1), 3)
    margin = hot * F.relu(0.9 - length) ** 2 + 0.5 * (1 - hot) * F.relu(length - 0.1) ** 2
    loss = margin.sum(1).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
