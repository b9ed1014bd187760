"""Train window attention with a relative position bias to classify patches."""

import torch
import torch.nn.functional as F
from torch import nn


class WindowAttention(nn.Module):
    def __init__(self, size=4, dim=8):
        super().__init__()
        self.qkv = nn.Linear(dim, 3 * dim, bias=False)
        self.table = nn.Parameter(torch.empty(2 * size - 1))
        self.index = torch.arange(size)[:, None] - torch.arange(size) + size - 1
        with torch.no_grad():
            self.table.normal_(std=0.02)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        scores = q @ k.mT / 8**0.5 + self.table[self.index]
        return (scores.softmax(-1) @ v).mean(1)


torch.manual_seed(6)
model = nn.Sequential(WindowAttention(), nn.Linear(8, 3))
opt = torch.optim.AdamW(model.parameters(), lr=1e-2)

for x in torch.randn(5, 6, 4, 8):
    loss = F.cross_entropy(model(x), x[:, 0, :3].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
