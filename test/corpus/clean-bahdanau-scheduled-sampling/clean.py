"""Train an attentive translator with scheduled sampling."""

import torch
import torch.nn.functional as F
from torch import nn


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.source, self.target = nn.Embedding(12, 6), nn.Embedding(12, 6)
        self.encoder, self.cell = nn.GRU(6, 6), nn.GRUCell(12, 6)
        self.energy = nn.Sequential(nn.Linear(12, 6), nn.Tanh(), nn.Linear(6, 1, bias=False))
        self.out = nn.Linear(6, 12)

    def forward(self, src, trg):
        memory, h = self.encoder(self.source(src))
        h, token, outputs = h[0], trg[0], torch.zeros(len(trg), trg.size(1), 12)
        for t in range(1, len(trg)):
            attention = self.energy(torch.cat([h.expand_as(memory), memory], 2)).softmax(0)
            h = self.cell(torch.cat([self.target(token), (attention * memory).sum(0)], 1), h)
            outputs[t] = logits = self.out(h)
            token = trg[t] if torch.rand(()) < 0.5 else logits.argmax(1)
        return outputs


torch.manual_seed(88)
model = Translator()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for src in torch.randint(2, 12, (5, 4, 4)):
    trg = F.pad((src + 3) % 10 + 2, (0, 0, 1, 0), value=1)
    loss = F.cross_entropy(model(src, trg)[1:].view(-1, 12), trg[1:].view(-1))
    opt.zero_grad()
    loss.backward()
    opt.step()
