"""Train a classifier with orthogonalised momentum for matrices and sign momentum for biases."""

import torch
import torch.nn.functional as F
from torch import nn


class Orthogonal(torch.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                momentum = self.state[p].setdefault("momentum", torch.zeros_like(p))
                momentum.lerp_(p.grad, 0.05)
                update = p.grad.lerp_(momentum, 0.95)
                if p.ndim == 2:
                    update = (update / (update.norm() + 1e-7)).bfloat16()
                    for _ in range(3):
                        update = 1.5 * update - 0.5 * update @ update.T @ update
                else:
                    update = 0.1 * update.sign()
                p.add_(update, alpha=-group["lr"])


torch.manual_seed(86)
model = nn.Sequential(nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 3))
opt = Orthogonal(model.parameters(), lr=0.02)

for x in torch.randn(5, 6, 6):
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
