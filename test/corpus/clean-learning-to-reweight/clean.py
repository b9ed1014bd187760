"""Train on noisy labels, reweighting examples with a small trusted set."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(80)
model = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 2))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
trusted = torch.randn(8, 5)

for x in torch.randn(5, 8, 5):
    y = ((x[:, 0] > 0) ^ (torch.rand(8) < 0.2)).long()
    params, eps = dict(model.named_parameters()), torch.zeros(8, requires_grad=True)
    virtual = (eps * F.cross_entropy(model(x), y, reduction="none")).sum()
    grads = torch.autograd.grad(virtual, list(params.values()), create_graph=True)
    fast = {name: p - 0.1 * g for (name, p), g in zip(params.items(), grads)}
    outer = torch.func.functional_call(model, fast, trusted)
    (slope,) = torch.autograd.grad(F.cross_entropy(outer, (trusted[:, 0] > 0).long()), eps)
    weights = (-slope).clamp(min=0)
    weights = weights / (weights.sum() + 1e-8)
    loss = (weights * F.cross_entropy(model(x), y, reduction="none")).sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
