"""Train an actor and a critic on short rollouts of a drifting point."""

import torch
from torch import nn
from torch.distributions import Normal


def rollout(actor, horizon=4):
    state, steps = torch.randn(6, 3), []
    for _ in range(horizon):
        with torch.enable_grad():
            policy = Normal(actor(state), 0.5)
            action = policy.sample()
            log_prob = policy.log_prob(action).sum(dim=-1)
        following = state + 0.1 * action
        steps.append((state, log_prob, -following.square().sum(dim=-1)))
        state = following
    return [torch.stack(column) for column in zip(*steps, strict=True)]


torch.manual_seed(108)
model = nn.ModuleDict({"actor": nn.Linear(3, 3), "critic": nn.Linear(3, 1)})
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(5):
    states, log_probs, rewards = rollout(model["actor"])
    returns = rewards.flip(0).cumsum(0).flip(0)
    advantage = returns - model["critic"](states).squeeze(-1)
    loss = -(log_probs * advantage.detach()).mean() + 0.5 * advantage.square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
