"""Train a bfloat16 network through full-precision master weights."""

import torch
import torch.nn.functional as F
from torch import nn


class MasterWeights:
    def __init__(self, net, lr):
        self.working = list(net.parameters())
        self.masters = [p.detach().float().requires_grad_() for p in self.working]
        self.optimizer = torch.optim.AdamW(self.masters, lr=lr)

    @torch.no_grad()
    def step(self):
        for master, param in zip(self.masters, self.working):
            master.grad, param.grad = param.grad.float(), None
        nn.utils.clip_grad_norm_(self.masters, 1.0)
        self.optimizer.step()
        for master, param in zip(self.masters, self.working):
            param.copy_(master)


torch.manual_seed(220)
model = nn.Sequential(nn.Linear(6, 10), nn.RMSNorm(10), nn.GELU(), nn.Linear(10, 3)).bfloat16()
weights = MasterWeights(model, lr=5e-5)
for x in torch.randn(6, 8, 6):
    F.cross_entropy(model(x.bfloat16()).float(), x[:, :3].argmax(dim=1)).backward()
    weights.step()
