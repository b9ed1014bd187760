"""Train a recurrent network on the adding problem with gradient clipping."""

import torch
import torch.nn.functional as F
from torch import nn


class Adder(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.RNN(2, 8, nonlinearity="relu", batch_first=True)
        self.out = nn.Linear(8, 1)

    def forward(self, x):
        return self.out(self.rnn(x)[0][:, -1]).squeeze(1)


torch.manual_seed(32)
model = Adder()
params = list(model.parameters())
opt = torch.optim.SGD(params, lr=0.02)

for x in torch.rand(5, 6, 8, 2):
    loss = F.mse_loss(model(x), x.prod(-1).sum(1))
    opt.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(params, 0.5)
    opt.step()
