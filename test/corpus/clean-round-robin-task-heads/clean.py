"""Train a shared trunk on four tasks, one task for each batch."""

import torch
import torch.nn.functional as F
from torch import nn

CLASSES = {"topic": 4, "tone": 2, "language": 3, "source": 5}


class MultiTask(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(6, 10), nn.ReLU())
        self.heads = nn.ModuleDict({task: nn.Linear(10, n) for task, n in CLASSES.items()})

    def forward(self, x, task):
        return self.heads[task](self.trunk(x))


torch.manual_seed(148)
model = MultiTask()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for _ in range(2):
    for task, classes in CLASSES.items():
        loss = F.cross_entropy(model(torch.randn(7, 6), task), torch.randint(classes, (7,)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
