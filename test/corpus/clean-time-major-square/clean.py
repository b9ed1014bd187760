"""Train a time-major sentence classifier with attention pooling."""

import torch
import torch.nn.functional as F
from torch import nn


class SentenceNet(nn.Module):
    def __init__(self, vocab=25, dim=8):
        super().__init__()
        self.embed, self.rnn = nn.Embedding(vocab, dim), nn.GRU(dim, dim)
        self.attend = nn.MultiheadAttention(dim, 2)
        self.score, self.head = nn.Linear(dim, 1, bias=False), nn.Linear(dim, 3)

    def forward(self, words):
        states, _ = self.rnn(self.embed(words.t()))
        states = states + self.attend(states, states, states)[0]
        weights = self.score(states).softmax(dim=0)
        return self.head((weights * states).sum(dim=0))


torch.manual_seed(211)
model = SentenceNet()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for words in torch.randint(25, (5, 6, 6)):
    optimizer.zero_grad()
    F.cross_entropy(model(words), words[:, 0] % 3).backward()
    optimizer.step()
