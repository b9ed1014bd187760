"""Train an encoder by predicting swapped cluster assignments."""

import torch
import torch.nn.functional as F
from torch import nn


@torch.no_grad()
def sinkhorn(scores):
    q = torch.exp(scores / 0.05).t()
    q /= q.sum()
    for _ in range(3):
        q /= q.sum(dim=1, keepdim=True) * q.size(0)
        q /= q.sum(dim=0, keepdim=True) * q.size(1)
    return (q * q.size(1)).t()


torch.manual_seed(63)
encoder, prototypes = (
    nn.Sequential(nn.Linear(5, 12), nn.ReLU(), nn.Linear(12, 4)),
    nn.Linear(4, 6, bias=False),
)
opt = torch.optim.SGD([*encoder.parameters(), prototypes.weight], lr=0.1, momentum=0.9)

for x in torch.randn(5, 6, 5):
    with torch.no_grad():
        prototypes.weight.copy_(F.normalize(prototypes.weight.data.clone(), dim=1))
    views = torch.cat([x + 0.1 * torch.randn_like(x) for _ in range(2)])
    a, b = prototypes(F.normalize(encoder(views), dim=1)).chunk(2)
    loss = 0
    for source, other in ((a, b), (b, a)):
        loss -= (sinkhorn(source.detach()) * F.log_softmax(other / 0.1, dim=1)).sum(1).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
