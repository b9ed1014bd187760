"""Train a regressor in float16 with dynamic loss scaling."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(85)
model = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 2))
opt = torch.optim.AdamW(model.parameters(), lr=1e-2)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**18)

for x in torch.randn(12, 6, 6):
    with torch.autocast("cpu", dtype=torch.float16):
        loss = F.mse_loss(model(x), x[:, :2])
    scaler.scale(loss).backward()
    scaler.unscale_(opt)
    nn.utils.clip_grad_value_(model.parameters(), 1.0)
    scaler.step(opt)
    scaler.update()
    opt.zero_grad(set_to_none=True)
