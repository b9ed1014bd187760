"""Fit a similarity transform between two sets of landmarks."""

import torch
import torch.nn.functional as F


def assemble(angle, log_scale, shift):
    matrix = torch.eye(3)
    linear, last_column = matrix[:2, :2], matrix.T[2]
    linear.diagonal().copy_(log_scale.exp() * angle.cos())
    matrix.view(-1)[3] = log_scale.exp() * angle.sin()
    linear[0, 1] = -log_scale.exp() * angle.sin()
    last_column.narrow(0, 0, 2).add_(shift)
    return matrix


torch.manual_seed(157)
pose = [torch.zeros(shape, requires_grad=True) for shape in ((), (), (2,))]
source = F.pad(torch.randn(9, 2), (0, 1), value=1.0)
target = source @ assemble(torch.tensor(0.6), torch.tensor(0.2), torch.tensor([1.0, -2.0])).T
optimizer = torch.optim.SGD(pose, lr=0.1)

for _ in range(5):
    loss = F.mse_loss(source @ assemble(*pose).T, target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
