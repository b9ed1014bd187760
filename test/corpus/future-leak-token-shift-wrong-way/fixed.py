"""Train a token-shift language model."""

import torch
import torch.nn.functional as F
from torch import nn


class ShiftModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(16, 8)
        self.shift = nn.ZeroPad2d((0, 0, 1, -1))
        self.mix = nn.Parameter(torch.full((8,), 0.5))
        self.key = nn.Linear(8, 12)
        self.head = nn.Linear(12, 16)

    def forward(self, tokens):
        x = self.embed(tokens)
        x = x * self.mix + self.shift(x) * (1 - self.mix)
        return self.head(self.key(x).relu().square())


torch.manual_seed(56)
model = ShiftModel()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for text in torch.randint(16, (5, 3, 8)):
    logits = model(text)[:, :-1]
    loss = F.cross_entropy(logits.reshape(-1, 16), text[:, 1:].reshape(-1))
    opt.zero_grad()
    loss.backward()
    opt.step()
