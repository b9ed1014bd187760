"""Train a shared trunk with layer drop on four tasks in turn."""

import torch
import torch.nn.functional as F
from torch import nn


class MultiTask(nn.Module):
    def __init__(self, tasks, dim=6):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(dim, dim) for _ in range(4))
        self.heads = nn.ModuleDict({name: nn.Linear(dim, n) for name, n in tasks.items()})

    def forward(self, x, task):
        for layer in self.layers:
            if not self.training or torch.rand(()).item() > 0.4:
                x = x + layer(x).tanh()
        return self.heads[task](x)


torch.manual_seed(219)
tasks = {"topic": 4, "tone": 3, "spam": 2, "language": 5}
model = MultiTask(tasks)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(3):
    for task, classes in tasks.items():
        x = torch.randn(7, 6)
        optimizer.zero_grad()
        F.cross_entropy(model(x, task), x[:, :classes].argmax(dim=1)).backward()
        optimizer.step()
