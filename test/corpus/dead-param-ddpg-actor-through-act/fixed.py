"""Train a DDPG actor and critic on one-step transitions."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(7)
actor = nn.Sequential(nn.Linear(4, 12), nn.ReLU(), nn.Linear(12, 2), nn.Tanh())
critic = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 1))
actor_opt = torch.optim.Adam(actor.parameters(), lr=1e-3)
critic_opt = torch.optim.Adam(critic.parameters(), lr=1e-3)


def act(state, noise=0.0):
    with torch.set_grad_enabled(False):
        action = actor(state)
    return (action + noise * torch.randn_like(action)).clamp(-1, 1)


for state in torch.randn(5, 10, 4):
    action = act(state, noise=0.2)
    reward = -(action - state[:, :2]).square().sum(1, keepdim=True)
    critic_opt.zero_grad()
    F.mse_loss(critic(torch.cat([state, action], 1)), reward).backward()
    critic_opt.step()
    actor_loss = -critic(torch.cat([state, actor(state)], 1)).mean()
    actor_opt.zero_grad()
    actor_loss.backward()
    actor_opt.step()
