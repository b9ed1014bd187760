"""Train a sensor classifier with two micro-batches per update."""

import torch
import torch.nn.functional as F
from torch import nn

ACCUMULATE = 2


def batches(data, size):
    for chunk in data[torch.randperm(len(data))].split(size):
        yield chunk, (chunk.mean(dim=(1, 2)) > 0).long()


def train_epoch(net, optimizer, data):
    net.train()
    optimizer.zero_grad()  # expect: grad-not-cleared
    for index, (x, y) in enumerate(batches(data, 4), start=1):
        loss = F.cross_entropy(net(x), y) / ACCUMULATE
        loss.backward()  # expect: grad-not-cleared
        if index % ACCUMULATE == 0:
            nn.utils.clip_grad_norm_(net.parameters(), 5.0)
            optimizer.step()  # expect: grad-not-cleared


torch.manual_seed(106)
model = nn.Sequential(nn.Conv1d(3, 5, 3), nn.ELU(), nn.Flatten(), nn.Linear(35, 2))
sgd = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
recordings = torch.randn(32, 3, 9)
for _ in range(2):
    train_epoch(model, sgd, recordings)
