"""Train a feature extractor adversarially so that two domains become indistinguishable."""

import torch
import torch.nn.functional as F
from torch import nn


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, strength, features):
        ctx.save_for_backward(strength)
        return features.view_as(features)

    @staticmethod
    def backward(ctx, grad):
        (strength,) = ctx.saved_tensors
        return None, -strength * grad


def domain_loss(critic, features, domain, progress):
    flipped = Reverse.apply(torch.tensor(progress), features)
    return F.cross_entropy(critic(flipped), domain)


torch.manual_seed(111)
model = nn.ModuleList([nn.Sequential(nn.Linear(5, 8), nn.Tanh()), nn.Linear(8, 2)])
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for step in range(5):
    domain = torch.arange(10) % 2
    samples = torch.randn(10, 5) + domain[:, None]
    loss = domain_loss(model[1], model[0](samples), domain, (step + 1) / 5)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
