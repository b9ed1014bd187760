"""Train a regressor with RAdam inside Lookahead."""

import torch
import torch.nn.functional as F
from torch import nn


class Lookahead:
    def __init__(self, inner, every=2):
        self.inner, self.every, self.count = inner, every, 0
        self.slow = {p: p.data.clone() for group in inner.param_groups for p in group["params"]}

    def zero_grad(self):
        self.inner.zero_grad(set_to_none=False)

    def step(self):
        self.inner.step()
        self.count += 1
        if self.count % self.every == 0:
            for fast, slow in self.slow.items():
                slow += 0.5 * (fast.data - slow)
                fast.data.copy_(slow)


torch.manual_seed(83)
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
opt = Lookahead(torch.optim.RAdam(model.parameters(), lr=1e-2))

for x in torch.randn(6, 8, 4):
    loss = F.mse_loss(model(x).squeeze(), x.norm(dim=1))
    opt.zero_grad()
    loss.backward()
    opt.step()
