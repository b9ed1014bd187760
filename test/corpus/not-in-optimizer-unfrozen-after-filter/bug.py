"""Fine-tune a classifier, warming up its head before the backbone is released."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(22)
backbone = nn.Sequential(nn.Linear(6, 8), nn.ReLU())  # expect: not-in-optimizer
model = nn.Sequential(backbone, nn.Linear(8, 3))
backbone.requires_grad_(False)
trainable = [p for p in model.parameters() if p.requires_grad]  # expect: not-in-optimizer
opt = torch.optim.AdamW(trainable, lr=1e-2)  # expect: not-in-optimizer
warm_up_steps = 1

for step, x in enumerate(torch.randn(6, 8, 6)):
    if step == warm_up_steps:
        backbone.requires_grad_(True)  # expect: not-in-optimizer
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
    model.zero_grad()
    loss.backward()
    opt.step()
