"""Train a Gaussian policy with PPO and generalised advantage estimation."""

import torch
import torch.distributions as D
from torch import nn


def mlp(n_in, hidden, n_out):
    return nn.Sequential(nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, n_out))


torch.manual_seed(58)
actor, critic = mlp(4, 8, 2), mlp(4, 8, 1)
log_std = nn.Parameter(torch.zeros(1, 2))
params = [*actor.parameters(), *critic.parameters(), log_std]
opt = torch.optim.Adam(params, lr=3e-3, eps=1e-5)
obs, reward, adv = torch.randn(17, 4), torch.randn(16), torch.zeros(17)
with torch.no_grad():
    dist = D.Normal(actor(obs), log_std.exp())
    action = dist.sample()
    old_logp, old_v = dist.log_prob(action).sum(1), critic(obs).flatten()
    for t in reversed(range(16)):
        adv[t] = reward[t] + 0.99 * old_v[t + 1] - old_v[t] + 0.94 * adv[t + 1]
    returns = adv + old_v

for _ in range(3):
    for i in torch.randperm(16).split(8):
        dist = D.Normal(actor(obs[i]), log_std.exp())
        ratio = (dist.log_prob(action[i]).sum(1) - old_logp[i]).exp()
        a = (adv[i] - adv[i].mean()) / (adv[i].std() + 1e-8)
        v = critic(obs[i]).view(-1)
        clipped = old_v[i] + (v - old_v[i]).clamp(-0.2, 0.2)
        v_loss = torch.max((v - returns[i]) ** 2, (clipped - returns[i]) ** 2).mean()
        pg_loss = torch.max(-a * ratio, -a * ratio.clamp(0.8, 1.2)).mean()
        opt.zero_grad()
        (pg_loss + 0.25 * v_loss - 0.01 * dist.entropy().sum(1).mean()).backward()
        nn.utils.clip_grad_norm_(params, 0.5)
        opt.step()
