"""Train a WaveNet on mu-law encoded audio."""

import math

import torch
import torch.nn.functional as F
from torch import nn


class WaveNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.start, self.end = nn.Conv1d(16, 6, 1), nn.Conv1d(6, 16, 1)
        self.gates = nn.ModuleList(nn.Conv1d(6, 12, 2, dilation=2**i) for i in range(3))
        self.outputs = nn.ModuleList(nn.Conv1d(6, 12, 1) for _ in range(3))

    def forward(self, codes):
        x, total = self.start(F.one_hot(codes, 16).float().transpose(1, 2)), 0
        for gate, output in zip(self.gates, self.outputs):
            a, b = gate(F.pad(x, (gate.dilation[0], 0))).chunk(2, 1)
            residual, skip = output(a.tanh() * b.sigmoid()).chunk(2, 1)
            x, total = x + residual, total + skip
        return self.end(total.relu())


torch.manual_seed(91)
model = WaveNet()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for audio in torch.randn(5, 3, 13).tanh():
    squashed = audio.sign() * torch.log1p(15 * audio.abs()) / math.log(16)
    codes = ((squashed + 1) / 2 * 15 + 0.5).long()
    loss = F.cross_entropy(model(codes[:, :-1]), codes[:, 1:])
    opt.zero_grad()
    loss.backward()
    opt.step()
