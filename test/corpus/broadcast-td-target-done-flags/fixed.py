"""Train a Q-network from a replay buffer of random transitions."""

import copy

import torch
import torch.nn.functional as F
from torch import nn


def sample(buffer, size):
    rows = torch.randint(len(buffer["state"]), (size,))
    return {name: column[rows] for name, column in buffer.items()}


@torch.no_grad()
def td_target(frozen, batch):
    best = frozen(batch["next"]).max(dim=1, keepdim=True).values
    return batch["reward"][:, None] + 0.9 * (1 - batch["done"][:, None]) * best


torch.manual_seed(115)
buffer = {"state": torch.randn(40, 4), "next": torch.randn(40, 4), "reward": torch.randn(40)}
buffer |= {"action": torch.randint(3, (40, 1)), "done": (torch.rand(40) < 0.2).float()}
model = nn.Sequential(nn.Linear(4, 10), nn.ReLU(), nn.Linear(10, 3))
frozen = copy.deepcopy(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for _ in range(5):
    batch = sample(buffer, 8)
    chosen = model(batch["state"]).gather(1, batch["action"])
    loss = F.smooth_l1_loss(chosen, td_target(frozen, batch))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
