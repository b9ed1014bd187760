"""Train a sparse-coding denoiser with a learned threshold for each atom."""

import torch
import torch.nn.functional as F
from torch import nn


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.analysis = nn.Linear(9, 14, bias=False)
        self.threshold = nn.Parameter(torch.full((14,), 0.2))  # expect: dead-param
        self.synthesis = nn.Linear(14, 9, bias=False)

    def forward(self, x):
        code = self.analysis(x)
        code = code * (code.abs() > self.threshold)  # expect: dead-param
        return self.synthesis(code)


torch.manual_seed(5)
model = Denoiser()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for signal in torch.randn(5, 9, 9):
    loss = F.l1_loss(model(signal + 0.1 * torch.randn_like(signal)), signal)
    opt.zero_grad()
    loss.backward()
    opt.step()
