"""Train a convolutional-recurrent classifier on image strips."""

import torch
import torch.nn.functional as F
from torch import nn


def as_sequence(maps):
    columns = maps.flatten(1, 2)
    return columns.permute(2, 0, 1)


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Sequential(nn.Conv2d(1, 3, 3), nn.ELU())
        self.rnn, self.head = nn.LSTM(6, 8), nn.Linear(8, 2)

    def forward(self, strips):
        states, _ = self.rnn(as_sequence(self.conv(strips)))
        return self.head(states.mean(dim=0))


torch.manual_seed(131)
model = Reader()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for strips in torch.randn(5, 4, 1, 4, 9):
    labels = (strips.mean(dim=(1, 2, 3)) > 0).long()
    optimizer.zero_grad()
    F.cross_entropy(model(strips), labels).backward()
    optimizer.step()
