"""Train an attention pooling regressor on sets of measurements."""

import torch
import torch.nn.functional as F
from torch import nn


class Pooler(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(4, 1, bias=False)
        self.value = nn.Linear(4, 8)
        self.out = nn.Linear(8, 1)

    def forward(self, x):
        weights = self.score(x).squeeze(-1).softmax(1)
        pooled = torch.einsum("bn,bnd->bd", weights, self.value(x).tanh())
        return self.out(pooled).squeeze(1)


torch.manual_seed(50)
model = Pooler()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for x in torch.randn(5, 6, 5, 4):
    loss = F.huber_loss(model(x), x[..., 0].amax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
