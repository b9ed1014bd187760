"""Tune soft prompts and a head on top of a frozen recurrent encoder."""

import torch
import torch.nn.functional as F
from torch import nn


class Prompted(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8).requires_grad_(False)
        self.encoder = nn.GRU(8, 8, batch_first=True).requires_grad_(False)
        self.prompt = nn.Parameter(torch.randn(2, 8))
        self.head = nn.Linear(8, 2)

    def forward(self, tokens):
        x = self.embed(F.pad(tokens, (2, 0))).clone()
        x[:, :2] = self.prompt
        return self.head(self.encoder(x)[0].mean(1))


torch.manual_seed(4)
model = Prompted()
opt = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=1e-2)

for tokens in torch.randint(1, 20, (5, 6, 4)):
    loss = F.cross_entropy(model(tokens), tokens[:, 0] % 2)
    opt.zero_grad()
    loss.backward()
    opt.step()
