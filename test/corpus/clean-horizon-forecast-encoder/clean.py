"""Train an encoder to forecast the next window of a time series."""

import torch
import torch.nn.functional as F
from torch import nn


class Forecaster(nn.Module):
    def __init__(self, length, dim=8):
        super().__init__()
        self.lift = nn.Conv1d(1, dim, 3, padding=1)
        self.encoder = nn.TransformerEncoderLayer(dim, 2, 12, 0.0, batch_first=True)
        self.head = nn.Linear(length * dim, length)

    def forward(self, past):
        level, scale = past.mean(dim=1, keepdim=True), past.std(dim=1, keepdim=True) + 1e-5
        x = self.lift(((past - level) / scale).unsqueeze(1)).mT
        return self.head(self.encoder(x).flatten(1)) * scale + level


torch.manual_seed(222)
series = torch.sin(0.4 * torch.arange(31)) + 0.1 * torch.randn(31)
model = Forecaster(6)
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for windows in series.unfold(0, 12, 1).split(4):
    optimizer.zero_grad()
    F.mse_loss(model(windows[:, :6]), windows[:, 6:]).backward()
    optimizer.step()
