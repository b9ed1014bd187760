"""Train a shared encoder to decide whether two signatures match."""

import torch
import torch.nn.functional as F
from torch import nn


class Verifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(9, 6), nn.ReLU())
        self.judge = nn.Sequential(nn.Linear(12, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, left, right):
        both = self.encoder(torch.cat([left, right]))
        pairs = both.view(len(left), -1)  # expect: batch-mixing
        return self.judge(pairs).squeeze(1)


torch.manual_seed(51)
model = Verifier()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for left, other in torch.randn(5, 2, 8, 9):
    same = torch.rand(8) < 0.5
    right = torch.where(same[:, None], left, other)
    loss = F.binary_cross_entropy_with_logits(model(left, right), same.float())
    opt.zero_grad()
    loss.backward()
    opt.step()
