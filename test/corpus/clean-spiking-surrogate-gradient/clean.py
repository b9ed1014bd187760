"""Train a spiking classifier with surrogate gradients."""

import torch
import torch.nn.functional as F
from torch import nn


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, voltage):
        ctx.save_for_backward(voltage)
        return (voltage > 0).float()

    @staticmethod
    def backward(ctx, grad):
        (voltage,) = ctx.saved_tensors
        return grad / (1 + 5 * voltage.abs()) ** 2


torch.manual_seed(101)
synapses, readout = nn.Linear(6, 10), nn.Linear(10, 3)
opt = torch.optim.Adam([*synapses.parameters(), *readout.parameters()], lr=1e-2)

for rates in torch.rand(5, 6, 6):
    voltage, outputs = torch.zeros(6, 10), []
    for _ in range(6):
        voltage = 0.9 * voltage + synapses(torch.bernoulli(rates))
        spikes = Spike.apply(voltage - 0.5)
        voltage = voltage * (1 - spikes.detach())
        outputs.append(readout(spikes))
    loss = F.cross_entropy(torch.stack(outputs).mean(0), rates[:, :3].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
