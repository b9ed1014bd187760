"""Train a network with quantised weights and activations."""

import torch
import torch.nn.functional as F
from torch import nn


class QuantLinear(nn.Linear):
    def __init__(self, a, b):
        super().__init__(a, b)
        self.step = nn.Parameter(2 * self.weight.detach().abs().mean() / 7**0.5)
        self.register_buffer("peak", torch.tensor(1.0))

    def forward(self, x):
        self.peak.lerp_(x.detach().abs().max(), 0.1)
        x = torch.fake_quantize_per_tensor_affine(x, self.peak.item() / 127, 0, -128, 127)
        g = (7 * self.weight.numel()) ** -0.5
        step = (self.step - self.step * g).detach() + self.step * g
        w = (self.weight / step).clamp(-8, 7)
        return F.linear(x, ((w.round() - w).detach() + w) * step, self.bias)


torch.manual_seed(79)
model = nn.Sequential(QuantLinear(6, 10), nn.ReLU(), QuantLinear(10, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

for x in torch.randn(5, 8, 6):
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
