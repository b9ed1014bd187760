"""Train a binary segmenter with a soft Dice loss."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class SoftDice(nn.Module):
    def forward(self, logits, mask):
        probability = logits.sigmoid()
        overlap = (probability * mask).sum()  # expect: broadcast
        return 1 - (2 * overlap + 1) / (probability.sum() + mask.sum() + 1)


torch.manual_seed(117)
scans = torch.randn(20, 1, 6, 7)
loader = DataLoader(TensorDataset(scans, (scans[:, 0] > 0.4).float()), batch_size=4)
model = nn.Sequential(nn.Conv2d(1, 5, 3, padding=1), nn.ReLU(), nn.Conv2d(5, 1, 1))
criterion = SoftDice()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for scan, mask in loader:
    loss = criterion(model(scan), mask)  # expect: broadcast
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
