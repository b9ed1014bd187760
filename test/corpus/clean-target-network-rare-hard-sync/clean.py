"""Train a Q-function whose bootstrap network is refreshed every few updates."""

import torch
import torch.nn.functional as F
from torch import nn


class Learner(nn.Module):
    def __init__(self):
        super().__init__()
        self.online, self.target = nn.Linear(4, 3), nn.Linear(4, 3)
        self.sync()

    def sync(self):
        self.target.load_state_dict(self.online.state_dict())


torch.manual_seed(146)
model = Learner()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for step in range(1, 11):
    state, following = torch.randn(2, 8, 4)
    action, reward = torch.randint(3, (8,)), torch.randn(8)
    goal = reward + 0.9 * model.target(following).detach().amax(dim=1)
    loss = F.smooth_l1_loss(model.online(state)[torch.arange(8), action], goal)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 5 == 0:
        model.sync()
