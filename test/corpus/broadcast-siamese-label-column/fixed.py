"""Train a siamese network on labelled pairs with a margin loss."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


def make_pair():
    same = bool(torch.rand(()) < 0.5)
    left = torch.randn(5)
    right = left + 0.1 * torch.randn(5) if same else torch.randn(5)
    return {"left": left, "right": right, "same": torch.tensor(float(same))}


def contrastive(a, b, same, margin=2.0):
    distance = F.pairwise_distance(a, b)
    pull = same * distance.square()
    push = (1 - same) * F.relu(margin - distance).square()
    return (pull + push).mean()


torch.manual_seed(124)
model = nn.Sequential(nn.Linear(5, 9), nn.ReLU(), nn.Linear(9, 3, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for batch in DataLoader([make_pair() for _ in range(40)], batch_size=8):
    loss = contrastive(model(batch["left"]), model(batch["right"]), batch["same"])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
