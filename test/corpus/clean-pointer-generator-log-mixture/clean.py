"""Train an output layer that either generates a word or copies one from the source."""

import torch
import torch.nn.functional as F
from torch import nn


class CopyHead(nn.Module):
    def __init__(self, vocab=12, width=6):
        super().__init__()
        self.embed = nn.Embedding(vocab, width)
        self.generate, self.switch = nn.Linear(width, vocab), nn.Linear(width, 1)

    def forward(self, state, source):
        attention = torch.einsum("bd,bsd->bs", state, self.embed(source)).softmax(dim=1)
        share = self.switch(state).sigmoid()
        words = share * self.generate(state).softmax(dim=1)
        return (words.scatter_add(1, source, (1 - share) * attention) + 1e-9).log()


torch.manual_seed(153)
model = CopyHead()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(5):
    source = torch.randint(12, (5, 5))
    loss = F.nll_loss(model(torch.randn(5, 6), source), source[:, 2])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
