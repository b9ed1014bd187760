"""Train a soft actor-critic agent with automatic entropy tuning."""

import copy

import torch
import torch.distributions as D
import torch.nn.functional as F
from torch import nn


def mlp(n_in, hidden, n_out):
    return nn.Sequential(nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, n_out))


torch.manual_seed(57)
actor = mlp(3, 12, 4)
critics = nn.ModuleList(mlp(5, 12, 1) for _ in range(2))
targets = copy.deepcopy(critics)
log_alpha = torch.zeros(1, requires_grad=True)
opts = [torch.optim.Adam(p, 3e-3) for p in (critics.parameters(), actor.parameters(), [log_alpha])]


def sample(s):
    mean, log_std = actor(s).chunk(2, -1)
    dist = D.Normal(mean, log_std.clamp(-20, 2).exp())
    u = dist.rsample()
    return u.tanh(), (dist.log_prob(u) - (1 - u.tanh() ** 2 + 1e-6).log()).sum(1, keepdim=True)


def values(nets, s, a):
    return [net(torch.cat([s, a], 1)) for net in nets]


def descend(opt, loss):
    opt.zero_grad()
    loss.backward()
    opt.step()


for s, s2 in torch.randn(4, 2, 8, 3):
    a, r, alpha = torch.rand(8, 2), torch.randn(8, 1), log_alpha.exp().item()
    with torch.no_grad():
        a2, logp2 = sample(s2)
        y = r + 0.99 * (torch.min(*values(targets, s2, a2)) - alpha * logp2)
    descend(opts[0], sum(F.mse_loss(q, y) for q in values(critics, s, a)))
    pi, logp = sample(s)
    descend(opts[1], (alpha * logp - torch.min(*values(critics, s, pi))).mean())
    descend(opts[2], -(log_alpha * (logp - 2).detach()).mean())
    for t, p in zip(targets.parameters(), critics.parameters()):
        t.data.lerp_(p.data, 0.005)
