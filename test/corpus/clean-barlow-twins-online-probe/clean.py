"""Train Barlow Twins with an online linear evaluation head."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(95)
backbone, projector, probe = (
    nn.Sequential(nn.Linear(5, 10), nn.ReLU(), nn.Linear(10, 6)),
    nn.Linear(6, 8, bias=False),
    nn.Linear(6, 2),
)
opt = torch.optim.AdamW(nn.ModuleList([backbone, projector, probe]).parameters(), lr=1e-2)


def standardise(z):
    return (z - z.mean(0)) / (z.std(0) + 1e-5)


for x in torch.randn(5, 8, 5):
    a, b = (backbone(x + 0.2 * torch.randn_like(x)) for _ in range(2))
    c = standardise(projector(a)).T @ standardise(projector(b)) / len(x)
    off_diagonal = c.flatten()[:-1].view(7, 9)[:, 1:]
    loss = (c.diagonal() - 1).square().sum() + 5e-3 * off_diagonal.square().sum()
    loss = loss + F.cross_entropy(probe(a.detach()), (x[:, 0] > 0).long())
    opt.zero_grad()
    loss.backward()
    opt.step()
