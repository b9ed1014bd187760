"""Train a network while pruning weights and slimming batch-norm channels."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune

torch.manual_seed(78)
model = nn.Sequential(nn.Linear(6, 10, bias=False), nn.BatchNorm1d(10), nn.ReLU(), nn.Linear(10, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
prunable = [(model[0], "weight"), (model[3], "weight")]

for step, x in enumerate(torch.randn(6, 10, 6)):
    if step in (1, 2):
        prune.global_unstructured(prunable, pruning_method=prune.L1Unstructured, amount=0.25)
    opt.zero_grad()
    F.cross_entropy(model(x), x[:, :3].argmax(1)).backward()
    model[1].weight.grad.data.add_(1e-3 * torch.sign(model[1].weight.data))
    opt.step()

for module, name in prunable:
    prune.remove(module, name)
