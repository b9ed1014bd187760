"""Train a regressor with a warm-up schedule and bounded gradients."""

import torch
import torch.nn.functional as F
from torch import nn


class WarmupOptimizer:
    def __init__(self, params, peak, bound):
        self.params, self.peak, self.bound = list(params), peak, bound
        self.inner = torch.optim.SGD(self.params, lr=peak)
        self.count = 0

    def limit(self):
        nn.utils.clip_grad_value_(self.params, self.bound)  # expect: clip-no-effect

    def step(self):
        self.count += 1
        for group in self.inner.param_groups:
            group["lr"] = self.peak * min(1.0, self.count / 3)
        self.inner.step()
        self.limit()  # expect: clip-no-effect


torch.manual_seed(110)
model = nn.Sequential(nn.Linear(5, 8), nn.Softplus(), nn.Linear(8, 2))
optimizer = WarmupOptimizer(model.parameters(), peak=0.02, bound=0.1)
for x in torch.randn(5, 6, 5):
    model.zero_grad()
    F.mse_loss(model(x), 10 * x[:, :2]).backward()
    optimizer.step()
