"""Train a deeply supervised pixel classifier."""

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.early = nn.Conv2d(3, 6, 3, padding=1)
        self.late = nn.Conv2d(6, 3, 3, padding=1)
        self.aux = nn.Conv2d(6, 3, 1)

    def forward(self, x):
        h = self.early(x).relu()
        side = F.interpolate(self.aux(F.avg_pool2d(h, 2)), scale_factor=2)  # expect: loss-input
        return self.late(h).log_softmax(1), side  # expect: loss-input


torch.manual_seed(20)
model, criterion = Net(), nn.NLLLoss(ignore_index=255)
opt = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for x in torch.randn(5, 3, 3, 4, 4):
    terms = [criterion(out, x.argmax(1)) for out in model(x)]  # expect: loss-input
    opt.zero_grad()
    (terms[0] + 0.4 * terms[1]).backward()
    opt.step()
