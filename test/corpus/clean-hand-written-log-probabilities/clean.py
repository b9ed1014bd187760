"""Train two peer classifiers that also learn from each other's predictions."""

import torch
import torch.nn.functional as F
from torch import nn


def normalise(scores):
    shifted = scores - scores.max(dim=1, keepdim=True).values.detach()
    return shifted - shifted.exp().sum(dim=1, keepdim=True).log()


def focal(log_p, labels):
    return F.nll_loss((1 - log_p.exp()).square() * log_p, labels)


torch.manual_seed(154)
model = nn.ModuleList([nn.Linear(5, 4), nn.Linear(5, 4)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for _ in range(5):
    x, labels = torch.randn(4, 5), torch.randint(4, (4,))
    first, raw = normalise(model[0](x)), model[1](x)
    second = raw - raw.logsumexp(dim=1, keepdim=True)
    middle = ((first.exp() + second.exp()) / 2).clamp(1e-7, 1).log()
    loss = focal(first, labels) + F.nll_loss(second, labels)
    for peer in (first, second):
        loss = loss + 0.5 * F.kl_div(middle, peer.exp(), reduction="batchmean")
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
