"""Train a two-task regressor with projected conflicting gradients."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(82)
model = nn.Sequential(nn.Linear(5, 10), nn.ReLU(), nn.Linear(10, 2))
params = list(model.parameters())
opt = torch.optim.Adam(params, lr=1e-2)

for x in torch.randn(5, 10, 5):
    out = model(x)
    flat = []
    for task in (F.mse_loss(out[:, 0], x[:, 0]), F.l1_loss(out[:, 1], -x[:, 0])):
        opt.zero_grad(set_to_none=True)
        task.backward(retain_graph=True)
        flat.append(torch.cat([p.grad.clone().flatten() for p in params]))
    merged = sum(g - g.dot(h).clamp(max=0) * h / h.dot(h) for g, h in (flat, flat[::-1]))
    opt.zero_grad()
    for p, piece in zip(params, merged.split([p.numel() for p in params])):
        p.grad = piece.view_as(p).clone()
    opt.step()
