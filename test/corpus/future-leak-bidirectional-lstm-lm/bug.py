"""Train a character-level language model."""

import torch
import torch.nn.functional as F
from torch import nn


class CharModel(nn.Module):
    def __init__(self, letters=14, width=8):
        super().__init__()
        self.embed = nn.Embedding(letters, width)
        self.rnn = nn.LSTM(width, width // 2, bidirectional=True)  # expect: future-leak
        self.head = nn.Linear(width, letters)

    def forward(self, chars):
        return self.head(self.rnn(self.embed(chars))[0])  # expect: future-leak


torch.manual_seed(54)
model = CharModel()
stream = torch.randint(14, (31, 4))
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for start in range(0, 30, 6):
    logits = model(stream[start : start + 6])
    loss = F.cross_entropy(logits.view(-1, 14), stream[start + 1 : start + 7].reshape(-1))
    opt.zero_grad()
    loss.backward()
    opt.step()
