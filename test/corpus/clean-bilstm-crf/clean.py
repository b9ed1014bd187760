"""Train a BiLSTM-CRF sequence tagger."""

import torch
from torch import nn


class Tagger(nn.Module):
    def __init__(self, tags=5):
        super().__init__()
        self.embed, self.rnn = nn.Embedding(20, 6), nn.LSTM(6, 4, bidirectional=True)
        self.emit = nn.Linear(8, tags)
        self.start = nn.Parameter(0.1 * torch.randn(tags))
        self.moves = nn.Parameter(0.1 * torch.randn(tags, tags))

    def forward(self, words, tags, mask):
        emissions, rows = self.emit(self.rnn(self.embed(words))[0]), torch.arange(words.size(1))
        alpha = self.start + emissions[0]
        gold = alpha[rows, tags[0]]
        for t in range(1, len(words)):
            paths = alpha.unsqueeze(2) + self.moves + emissions[t].unsqueeze(1)
            alpha = torch.where(mask[t].unsqueeze(1), paths.logsumexp(1), alpha)
            gold = gold + mask[t] * (self.moves[tags[t - 1], tags[t]] + emissions[t, rows, tags[t]])
        return (alpha.logsumexp(1) - gold).mean()


torch.manual_seed(71)
model = Tagger()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for words in torch.randint(20, (5, 5, 5)):
    loss = model(words, words % 5, torch.arange(5)[:, None] < torch.randint(3, 6, (5,)))
    opt.zero_grad()
    loss.backward()
    opt.step()
