"""Train a classifier with differentially private SGD."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(96)
model = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 2))
opt = torch.optim.SGD(model.parameters(), lr=0.1)


def sample_loss(params, x, y):
    return F.cross_entropy(torch.func.functional_call(model, params, x[None]), y[None])


per_sample = torch.func.vmap(torch.func.grad(sample_loss), in_dims=(None, 0, 0))

for x in torch.randn(5, 8, 5):
    grads = per_sample(
        {n: p.detach() for n, p in model.named_parameters()}, x, (x[:, 0] > 0).long()
    )
    norms = torch.cat([g.flatten(1) for g in grads.values()], 1).norm(dim=1)
    factor = (1.0 / (norms + 1e-6)).clamp(max=1.0)
    for name, p in model.named_parameters():
        p.grad = (torch.einsum("b,b...->...", factor, grads[name]) + torch.randn_like(p)) / 8
    opt.step()
