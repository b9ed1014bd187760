"""Train a language model that combines linear attention with a long convolution."""

import torch
import torch.nn.functional as F
from torch import nn


class Mixer(nn.Module):
    def __init__(self, d=6, length=6):
        super().__init__()
        self.qkv = nn.Linear(d, 3 * d)
        self.kernel = nn.Parameter(0.2 * torch.randn(length, d))

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        q, k, n = F.elu(q) + 1, F.elu(k) + 1, 2 * x.size(1)
        state = torch.einsum("btd,bte->btde", k, v).cumsum(1)
        x = x + torch.einsum("btd,btde->bte", q, state) / (q * k.cumsum(1)).sum(-1, keepdim=True)
        spectrum = torch.fft.rfft(x, n, dim=1) * torch.fft.rfft(self.kernel, n, dim=0)
        return x + torch.fft.irfft(spectrum, n, dim=1)[:, : n // 2]


torch.manual_seed(90)
model = nn.Sequential(nn.Embedding(11, 6), Mixer(), nn.Linear(6, 11))
opt = torch.optim.AdamW(model.parameters(), lr=1e-2)

for text in torch.randint(11, (5, 4, 7)):
    loss = F.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
    opt.zero_grad()
    loss.backward()
    opt.step()
