"""Train a GAN that writes short sequences of symbols."""

import torch
import torch.nn.functional as F
from torch import nn


def to_symbols(logits):
    _, index = logits.max(dim=-1, keepdim=True)  # expect: dead-param
    return torch.zeros_like(logits).scatter_(-1, index, 1.0)


def judge(critic, symbols, label):
    score = critic(symbols)
    return F.binary_cross_entropy_with_logits(score, torch.full_like(score, label))


torch.manual_seed(109)
writer = nn.Sequential(nn.Linear(3, 10), nn.ReLU(), nn.Linear(10, 20), nn.Unflatten(1, (4, 5)))
critic = nn.Sequential(nn.Flatten(), nn.Linear(20, 8), nn.LeakyReLU(0.2), nn.Linear(8, 1))
opt_w = torch.optim.Adam(writer.parameters(), lr=1e-3)
opt_c = torch.optim.Adam(critic.parameters(), lr=1e-3)
for _ in range(5):
    real = F.one_hot(torch.randint(5, (6, 4)), 5).float()
    fake = to_symbols(writer(torch.randn(6, 3)))
    opt_c.zero_grad()
    (judge(critic, real, 1.0) + judge(critic, fake.detach(), 0.0)).backward()
    opt_c.step()
    opt_w.zero_grad()
    judge(critic, fake, 1.0).backward()
    opt_w.step()
