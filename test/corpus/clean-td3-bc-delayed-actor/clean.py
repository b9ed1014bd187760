"""Train an offline TD3 agent with a behaviour-cloning term."""

import copy

import torch
import torch.nn.functional as F
from torch import nn


def mlp(n_in, hidden, n_out):
    return nn.Sequential(nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, n_out))


torch.manual_seed(59)
actor = nn.Sequential(mlp(3, 8, 2), nn.Tanh())
q1, q2 = mlp(5, 8, 1), mlp(5, 8, 1)
online = nn.ModuleList([actor, q1, q2])
slow = copy.deepcopy(online)
actor_opt = torch.optim.Adam(actor.parameters(), lr=3e-3)
critic_opt = torch.optim.Adam([*q1.parameters(), *q2.parameters()], lr=3e-3)

for step, (s, s2) in enumerate(torch.randn(6, 2, 8, 3), start=1):
    a, r = s[:, :2].tanh(), torch.randn(8, 1)
    with torch.no_grad():
        a2 = (slow[0](s2) + (0.2 * torch.randn_like(a)).clamp(-0.5, 0.5)).clamp(-1, 1)
        following = torch.cat([s2, a2], 1)
        y = r + 0.99 * torch.min(slow[1](following), slow[2](following))
    critic_opt.zero_grad()
    sum(F.mse_loss(q(torch.cat([s, a], 1)), y) for q in (q1, q2)).backward()
    critic_opt.step()
    if step % 2 == 0:
        pi = actor(s)
        value = q1(torch.cat([s, pi], 1))
        actor_opt.zero_grad()
        (-2.5 / value.abs().mean().detach() * value.mean() + F.mse_loss(pi, a)).backward()
        actor_opt.step()
        for t, p in zip(slow.parameters(), online.parameters()):
            t.data.copy_(0.005 * p.data + 0.995 * t.data)
