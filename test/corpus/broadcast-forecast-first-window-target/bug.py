"""Train a GRU to forecast the next three readings of a sensor."""

import torch
from torch import nn
from torch.utils.data import DataLoader


def collate(windows):
    history = torch.stack([window[:6] for window in windows]).unsqueeze(-1)
    future = torch.stack([window[6:] for window in windows[:1]])  # expect: broadcast
    return history, future


torch.manual_seed(122)
series = torch.sin(0.4 * torch.arange(33.0)) + 0.05 * torch.randn(33)
loader = DataLoader(series.unfold(0, 9, 1), batch_size=5, shuffle=True, collate_fn=collate)
model = nn.ModuleDict({"gru": nn.GRU(1, 8, batch_first=True), "head": nn.Linear(8, 3)})
criterion = nn.HuberLoss()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for history, future in loader:
    states, _ = model["gru"](history)
    loss = criterion(model["head"](states[:, -1]), future)  # expect: broadcast
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
