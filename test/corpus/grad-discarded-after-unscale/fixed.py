"""Train a regressor in mixed precision while logging gradient norms."""

import torch
import torch.nn.functional as F
from torch import nn


def gradient_report(module):
    report = {}
    for name, p in module.named_parameters():
        report[name] = p.grad.norm().item()
    return report


torch.manual_seed(31)
model = nn.Sequential(nn.Linear(6, 12), nn.SiLU(), nn.Linear(12, 2))
opt = torch.optim.AdamW(model.parameters(), lr=1e-2)
scaler = torch.amp.GradScaler("cpu", init_scale=64.0)

for x in torch.randn(5, 8, 6):
    opt.zero_grad()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        loss = F.mse_loss(model(x), x[:, :2])
    scaler.scale(loss).backward()
    scaler.unscale_(opt)
    print(gradient_report(model))
    scaler.step(opt)
    scaler.update()
