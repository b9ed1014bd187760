"""Train a recurrent classifier on independent sensor readings."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(5, 8)
        self.rnn = nn.LSTM(8, 8, batch_first=True)
        self.head = nn.Linear(8, 2)

    def forward(self, x):
        states, _ = self.rnn(self.project(x).relu())
        return self.head(states[:, -1])


torch.manual_seed(49)
model = Net()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)
x = torch.randn(30, 4, 5)

for xb, yb in DataLoader(TensorDataset(x, (x[:, -1, 0] > 0).long()), batch_size=6, shuffle=True):
    opt.zero_grad()
    F.cross_entropy(model(xb), yb).backward()
    opt.step()
