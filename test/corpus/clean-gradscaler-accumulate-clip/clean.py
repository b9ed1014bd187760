"""Train a classifier in mixed precision with loss scaling and accumulation."""

import torch
import torch.nn.functional as F
from torch import nn


def gradient_norm(net):
    return torch.stack([p.grad.norm() for p in net.parameters()]).norm().item()


torch.manual_seed(201)
model = nn.Sequential(nn.Linear(6, 12), nn.GELU(), nn.Linear(12, 3))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
scaler = torch.amp.GradScaler("cpu", init_scale=256.0)
norms = []

for index, x in enumerate(torch.randn(10, 4, 6), start=1):
    with torch.autocast("cpu", dtype=torch.float16):
        loss = F.cross_entropy(model(x), x[:, :3].argmax(dim=1)) / 2
    scaler.scale(loss).backward()
    if index % 2 == 0:
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        scaler.step(optimizer)
        scaler.update()
        norms.append(gradient_norm(model))
        optimizer.zero_grad()
