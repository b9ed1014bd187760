"""Train a classifier that flags fraudulent transactions."""

import torch
from torch import nn


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(7, 12), nn.ReLU())
        self.out = nn.Linear(12, 1)

    def forward(self, x):
        return self.out(self.body(x))


torch.manual_seed(39)
model = Detector()
criterion = nn.BCEWithLogitsLoss()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for x in torch.randn(5, 12, 7):
    loss = criterion(model(x), (x[:, :1] > 0).float())
    opt.zero_grad()
    loss.backward()
    opt.step()
