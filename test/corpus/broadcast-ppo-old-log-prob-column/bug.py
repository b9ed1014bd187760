"""Update a discrete policy with the clipped PPO objective."""

import torch
import torch.distributions as D
from torch import nn

torch.manual_seed(9)
policy = nn.Sequential(nn.Linear(5, 16), nn.Tanh(), nn.Linear(16, 3))
opt = torch.optim.Adam(policy.parameters(), lr=3e-3)
states, advantages = torch.randn(24, 5), torch.randn(24)
with torch.no_grad():
    log_probs = policy(states).log_softmax(-1)
    actions = log_probs.exp().multinomial(1)
    old = log_probs.gather(1, actions)  # expect: broadcast

for _ in range(2):
    for rows in torch.randperm(24).split(8):
        dist = D.Categorical(logits=policy(states[rows]))
        ratio = (dist.log_prob(actions[rows, 0]) - old[rows]).exp()  # expect: broadcast
        gain = advantages[rows]
        loss = -torch.min(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
