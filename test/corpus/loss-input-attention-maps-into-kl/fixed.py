"""Train two attention layers to reproduce reference word alignments."""

import torch
from torch import nn


class Aligner(nn.Module):
    def __init__(self, width=6):
        super().__init__()
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)

    def forward(self, target, source):
        scores = self.query(target) @ self.key(source).transpose(1, 2)
        return torch.log_softmax(scores / 6**0.5, dim=-1)


torch.manual_seed(134)
model = nn.ModuleList([Aligner(), Aligner()])
criterion = nn.KLDivLoss(reduction="batchmean")
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for _ in range(5):
    target, source = torch.randn(3, 4, 6), torch.randn(3, 5, 6)
    reference = (target @ source.mT).softmax(dim=-1).repeat(2, 1, 1)
    maps = torch.cat([layer(target, source) for layer in model])
    loss = criterion(maps.reshape(-1, 5), reference.reshape(-1, 5))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
