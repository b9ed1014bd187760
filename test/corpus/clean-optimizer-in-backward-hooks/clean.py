"""Train a classifier with the optimizer fused into the backward pass."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(87)
model = nn.Sequential(nn.Linear(6, 10), nn.ReLU(), nn.Linear(10, 3))
optimizers = {p: torch.optim.Adam([p], lr=1e-2, foreach=False) for p in model.parameters()}


def apply_update(parameter):
    optimizers[parameter].step()
    optimizers[parameter].zero_grad()


for p in model.parameters():
    p.register_post_accumulate_grad_hook(apply_update)

for x in torch.randn(5, 10, 6):
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
    loss.backward()
    print(f"loss {loss.item():.3f}")
