"""Train a classifier whose predictions should survive noise on unlabelled inputs."""

import torch
import torch.nn.functional as F
from torch import nn


def consistency(net, x):
    with torch.no_grad():
        reference = F.log_softmax(net(x), dim=1)
    noisy = F.softmax(net(x + 0.3 * torch.randn_like(x)), dim=1)  # expect: loss-input
    divergence = nn.KLDivLoss(reduction="batchmean", log_target=True)
    return divergence(noisy.clamp_min(1e-7), reference)  # expect: loss-input


torch.manual_seed(133)
model = nn.Sequential(nn.Linear(5, 12), nn.ReLU(), nn.Linear(12, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for _ in range(5):
    labelled, labels, unlabelled = torch.randn(4, 5), torch.randint(3, (4,)), torch.randn(10, 5)
    terms = {
        "supervised": F.cross_entropy(model(labelled), labels),
        "consistency": 0.5 * consistency(model, unlabelled),
    }
    loss = sum(terms.values())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
