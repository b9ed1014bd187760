"""Train a one-dimensional U-Net to remove noise from signals."""

import torch
import torch.nn.functional as F
from torch import nn


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv1d(1, 4, 3, padding=1)
        self.down = nn.ModuleList(nn.Conv1d(4, 4, 3, padding=1) for _ in range(3))
        self.up = nn.ModuleList(nn.Conv1d(8, 4, 1) for _ in range(3))  # expect: dead-param
        self.out = nn.Conv1d(4, 1, 1)

    def forward(self, x):
        x, skips = self.stem(x), []
        for block in self.down:
            skips.append(x)
            x = F.silu(block(x))
        for block, skip in zip(self.up, skips[:0:-1]):  # expect: dead-param
            x = F.silu(block(torch.cat([x, skip], dim=1)))
        return self.out(x)


torch.manual_seed(8)
model = UNet()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for clean in torch.randn(10, 4, 1, 8):
    loss = F.mse_loss(model(clean + 0.3 * torch.randn_like(clean)), clean)
    opt.zero_grad()
    loss.backward()
    opt.step()
