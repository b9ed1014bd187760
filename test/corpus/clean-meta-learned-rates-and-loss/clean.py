"""Meta-learn an initialisation, its step sizes and the loss used for adaptation."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call


def adapt(net, rates, critic, x, y):
    weights = dict(net.named_parameters())
    inner = critic(net(x) - y).square().mean()
    grads = torch.autograd.grad(inner, list(weights.values()), create_graph=True)
    steps = zip(weights.items(), rates, grads, strict=True)
    return {name: weight - rate * grad for (name, weight), rate, grad in steps}


torch.manual_seed(158)
net = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
critic = nn.Sequential(nn.Linear(1, 4), nn.Tanh())
rates = nn.ParameterList(torch.full_like(p, 0.05) for p in net.parameters())
model = nn.ModuleList([net, critic, rates])
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for _ in range(5):
    x = torch.randn(12, 1)
    y = torch.sin(x + torch.rand(()))
    adapted = adapt(net, rates, critic, x[:6], y[:6])
    loss = F.mse_loss(functional_call(net, adapted, x[6:]), y[6:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
