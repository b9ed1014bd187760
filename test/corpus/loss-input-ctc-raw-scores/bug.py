"""Train a line recogniser with connectionist temporal classification."""

import torch
from torch import nn


class Recogniser(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(5, 8, 3, padding=1)
        self.rnn = nn.LSTM(8, 6, bidirectional=True)
        self.letters = nn.Linear(12, 7)

    def forward(self, strip):
        states, _ = self.rnn(self.conv(strip).relu().permute(2, 0, 1))
        return self.letters(states)  # expect: loss-input


torch.manual_seed(19)
model, criterion = Recogniser(), nn.CTCLoss(zero_infinity=True)
opt = torch.optim.Adadelta(model.parameters())

for strip in torch.randn(5, 4, 5, 10):
    text = torch.randint(1, 7, (4, 3))
    loss = criterion(model(strip), text, [10] * 4, [3] * 4)  # expect: loss-input
    opt.zero_grad()
    loss.backward()
    opt.step()
