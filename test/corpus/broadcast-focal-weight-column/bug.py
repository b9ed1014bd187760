"""Train a classifier on imbalanced classes with a focal loss."""

import torch
import torch.nn.functional as F
from torch import nn


class FocalLoss(nn.Module):
    def __init__(self, gamma):
        super().__init__()
        self.gamma = gamma

    def forward(self, logits, labels):
        confidence = logits.softmax(dim=1).gather(1, labels.view(-1, 1))  # expect: broadcast
        per_sample = F.cross_entropy(logits, labels, reduction="none")
        return ((1 - confidence) ** self.gamma * per_sample).mean()  # expect: broadcast


torch.manual_seed(119)
model = nn.Sequential(nn.Linear(6, 10), nn.ReLU(), nn.Linear(10, 4))
criterion = FocalLoss(gamma=2.0)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for _ in range(5):
    labels = torch.multinomial(torch.tensor([8.0, 3.0, 1.0, 1.0]), 12, replacement=True)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        logits = model(torch.randn(12, 6) + labels[:, None])
    loss = criterion(logits.float(), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
