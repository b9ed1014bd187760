"""Pre-train a student's stem to imitate an inner layer of a fixed teacher."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(101)
taps = {}


def tap(name):
    def hook(module, args, output):
        taps[name] = output.detach()  # expect: dead-param

    return hook


teacher = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3)).requires_grad_(False)
student = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3))
adapter = nn.Conv2d(4, 8, 1)
teacher[2].register_forward_hook(tap("teacher"))
student[2].register_forward_hook(tap("student"))
optimizer = torch.optim.Adam([*student.parameters(), *adapter.parameters()], lr=1e-2)

for _ in range(5):
    images = torch.randn(5, 3, 7, 7)
    teacher(images)
    student(images)
    loss = F.mse_loss(adapter(taps["student"].relu()), taps["teacher"])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
