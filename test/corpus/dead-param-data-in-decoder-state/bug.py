"""Train an LSTM encoder and decoder to reverse short token sequences."""

import torch
import torch.nn.functional as F
from torch import nn


def repackage(state):
    if isinstance(state, tuple):
        return tuple(repackage(part) for part in state)
    return state.data.contiguous()  # expect: dead-param


class Reverser(nn.Module):
    def __init__(self, vocab=9, width=8):
        super().__init__()
        self.embed = nn.Embedding(vocab, width)
        self.encoder = nn.LSTM(width, width, batch_first=True)
        self.decoder = nn.LSTM(width, width, batch_first=True)
        self.out = nn.Linear(width, vocab)

    def forward(self, source, prefix):
        _, state = self.encoder(self.embed(source))
        hidden, _ = self.decoder(self.embed(prefix), repackage(state))
        return self.out(hidden)


torch.manual_seed(102)
model = Reverser()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(5):
    source = torch.randint(1, 9, (6, 5))
    target = source.flip(1)
    logits = model(source, F.pad(target[:, :-1], (1, 0)))
    loss = F.cross_entropy(logits.transpose(1, 2), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
