"""Train a contractive autoencoder."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(47)
encoder = nn.Sequential(nn.Linear(6, 4), nn.Sigmoid())
decoder = nn.Linear(4, 6)
opt = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=1e-2)


def contraction(x):
    def summed(v):
        return encoder(v).sum(0)

    jac = torch.autograd.functional.jacobian(summed, x, create_graph=True)
    return jac.square().sum() / len(x)


for x in torch.randn(5, 6, 6):
    loss = F.mse_loss(decoder(encoder(x)), x)
    loss += 0.1 * contraction(x)
    opt.zero_grad()
    loss.backward()
    opt.step()
