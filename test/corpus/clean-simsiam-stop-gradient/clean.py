"""Train a SimSiam encoder and predictor."""

import math

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(61)
encoder = nn.Sequential(
    nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 8)), nn.BatchNorm1d(8, affine=False)
)
encoder[0][2].bias.requires_grad = False
predictor = nn.Sequential(nn.Linear(8, 4, False), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 8))
groups = [{"params": encoder.parameters()}, {"params": predictor.parameters()}]
opt = torch.optim.SGD(groups, lr=0.05, momentum=0.9)
similarity = nn.CosineSimilarity(dim=1)

for step, x in enumerate(torch.randn(5, 8, 6)):
    opt.param_groups[0]["lr"] = 0.025 * (1 + math.cos(math.pi * step / 5))
    z1, z2 = (encoder(x + 0.2 * torch.randn_like(x)) for _ in range(2))
    p1, p2 = predictor(z1), predictor(z2)
    loss = -(similarity(p1, z2.detach()).mean() + similarity(p2, z1.detach()).mean()) / 2
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(F.normalize(z1.detach(), dim=1).std(0).mean().item())
