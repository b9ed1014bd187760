"""Train a recurrent tagger on short sentences."""

import torch
import torch.nn.functional as F
from torch import nn

CELLS = {"gru": nn.GRU, "lstm": nn.LSTM}
OPTIONS = {"hidden_size": 6, "bidirectional": True}  # expect: batch-mixing


class Recurrent(nn.Module):
    def __init__(self, kind, width):
        super().__init__()
        self.cell = CELLS[kind](width, **OPTIONS)  # expect: batch-mixing

    def forward(self, x):
        return x + self.cell(x)[0]  # expect: batch-mixing


torch.manual_seed(132)
model = nn.Sequential(nn.Embedding(30, 12), Recurrent("gru", 12), nn.Linear(12, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for words in torch.utils.data.DataLoader(torch.randint(30, (15, 7)), batch_size=3):
    tags = words.cumsum(dim=1) % 4
    loss = F.cross_entropy(model(words).flatten(0, 1), tags.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
