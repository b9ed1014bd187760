"""Train an RWKV-style language model."""

import torch
import torch.nn.functional as F
from torch import nn


class TimeMix(nn.Module):
    def __init__(self, d=6):
        super().__init__()
        self.mix, self.decay, self.first = (nn.Parameter(torch.rand(d)) for _ in range(3))
        self.rkv, self.out = nn.Linear(d, 3 * d, bias=False), nn.Linear(d, d, bias=False)
        nn.init.zeros_(self.out.weight)

    def forward(self, x):
        shifted = F.pad(x, (0, 0, 1, -1))
        r, k, v = self.rkv(x * self.mix + shifted * (1 - self.mix)).chunk(3, -1)
        top, bottom, ys, w = 0, 0, [], torch.exp(-self.decay.exp())
        for kt, vt in zip(k.unbind(1), v.unbind(1)):
            bonus = torch.exp(self.first + kt)
            ys.append((top + bonus * vt) / (bottom + bonus))
            top, bottom = w * top + kt.exp() * vt, w * bottom + kt.exp()
        return x + self.out(r.sigmoid() * torch.stack(ys, 1))


torch.manual_seed(89)
model = nn.Sequential(nn.Embedding(13, 6), nn.LayerNorm(6), TimeMix(), nn.Linear(6, 13))
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for text in torch.randint(13, (5, 6, 7)):
    loss = F.cross_entropy(model(text[:, :-1]).transpose(1, 2), text[:, 1:])
    opt.zero_grad()
    loss.backward()
    opt.step()
