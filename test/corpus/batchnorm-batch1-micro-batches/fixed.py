"""Train a keyword classifier, splitting each batch to save memory."""

import torch
import torch.nn.functional as F
from torch import nn

MICRO_BATCHES = 2


def stage(n_in, n_out):
    conv = nn.Conv1d(n_in, n_out, 3, bias=False)
    return nn.Sequential(conv, nn.BatchNorm1d(n_out), nn.SiLU())


def accumulate(net, clips, labels):
    pieces = [t.chunk(MICRO_BATCHES) for t in (clips, labels)]
    for x, y in zip(*pieces):
        (F.cross_entropy(net(x), y) / MICRO_BATCHES).backward()


torch.manual_seed(116)
model = nn.Sequential(stage(2, 5), nn.Flatten(), nn.Linear(50, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(5):
    labels = torch.randint(3, (4,))
    clips = torch.randn(4, 2, 12) + labels.view(4, 1, 1)
    optimizer.zero_grad()
    accumulate(model, clips, labels)
    optimizer.step()
