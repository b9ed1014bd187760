"""Train a policy with REINFORCE on a contextual bandit."""

import torch
from torch import nn
from torch.distributions import Categorical


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(5, 10), nn.Linear(10, 3)

    def forward(self, observation):
        hidden = self.hidden(observation).tanh()
        return self.out(hidden).softmax(dim=-1)

    def act(self, observation):
        choices = Categorical(probs=self(observation))
        action = choices.sample()
        return action, choices.log_prob(action)


torch.manual_seed(128)
model = Policy()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for _ in range(5):
    observation = torch.randn(12, 5)
    action, log_prob = model.act(observation)
    reward = (action == observation[:, :3].argmax(dim=1)).float()
    loss = -(log_prob * (reward - 0.3)).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
