"""Train an advantage actor-critic on a contextual bandit."""

import torch
import torch.distributions as D
from torch import nn

torch.manual_seed(33)
actor = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
critic = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
actor_opt = torch.optim.SGD(actor.parameters(), lr=0.05)
critic_opt = torch.optim.SGD(critic.parameters(), lr=0.05)

for state in torch.randn(5, 8, 4):
    dist = D.Categorical(logits=actor(state))
    action = dist.sample()
    advantage = 10 * state[torch.arange(8), action] - critic(state).squeeze(1)
    critic_opt.zero_grad()
    advantage.square().mean().backward()
    nn.utils.clip_grad_norm_(critic.parameters(), 1.0)
    critic_opt.step()
    actor_opt.zero_grad()
    (-dist.log_prob(action) * advantage.detach()).mean().backward()
    nn.utils.clip_grad_norm_(critic.parameters(), 0.5)  # expect: clip-no-effect
    actor_opt.step()
