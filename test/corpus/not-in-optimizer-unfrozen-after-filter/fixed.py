"""Fine-tune a classifier, warming up its head before the backbone is released."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(22)
backbone = nn.Sequential(nn.Linear(6, 8), nn.ReLU())
model = nn.Sequential(backbone, nn.Linear(8, 3))
backbone.requires_grad_(False)
trainable = list(model.parameters())
opt = torch.optim.AdamW(trainable, lr=1e-2)
warm_up_steps = 1

for step, x in enumerate(torch.randn(6, 8, 6)):
    if step == warm_up_steps:
        backbone.requires_grad_(True)
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
    model.zero_grad()
    loss.backward()
    opt.step()
