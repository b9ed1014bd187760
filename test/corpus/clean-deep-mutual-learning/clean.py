"""Train two classifiers that teach each other."""

import torch
import torch.nn.functional as F
from torch import nn


def mlp(n_in, hidden, n_out):
    return nn.Sequential(nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, n_out))


torch.manual_seed(77)
peers = [mlp(6, 12, 4), mlp(6, 8, 4)]
opts = [torch.optim.SGD(peer.parameters(), lr=0.1) for peer in peers]
divergence = nn.KLDivLoss(reduction="batchmean", log_target=True)
temperature = 3.0

for x in torch.randn(4, 4, 6):
    y = x[:, :4].argmax(1)
    outputs = [peer(x) for peer in peers]
    for i, opt in enumerate(opts):
        own = F.log_softmax(outputs[i] / temperature, dim=1)
        other = F.log_softmax(outputs[1 - i].detach() / temperature, dim=1)
        loss = F.cross_entropy(outputs[i], y) + temperature**2 * divergence(own, other)
        opt.zero_grad()
        loss.backward()
        opt.step()
