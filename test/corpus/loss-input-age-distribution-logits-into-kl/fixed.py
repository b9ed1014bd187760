"""Train an age estimator against Gaussian label distributions."""

import torch
import torch.nn.functional as F
from torch import nn


def label_distribution(age, bins=10):
    return torch.softmax(-((torch.arange(bins) - age[:, None]) ** 2) / 2, dim=1)


torch.manual_seed(21)
model = nn.Sequential(nn.Linear(7, 16), nn.PReLU(), nn.Linear(16, 10))
divergence = nn.KLDivLoss(reduction="batchmean")
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for face in torch.rand(5, 10, 7):
    age = 9 * face[:, 0]
    scores = model(face) / 2.0
    expected = scores.softmax(1) @ torch.arange(10.0)
    loss = divergence(scores.log_softmax(1), label_distribution(age))
    loss = loss + F.l1_loss(expected, age)
    opt.zero_grad()
    loss.backward()
    opt.step()
