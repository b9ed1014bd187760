"""Train a recurrent next-item recommender with channel gating."""

import torch
import torch.nn.functional as F
from torch import nn


def summarise(states):
    return states.cumsum(dim=1) / torch.arange(1, states.size(1) + 1).unsqueeze(1)


class Recommender(nn.Module):
    def __init__(self, items=21, dim=8):
        super().__init__()
        self.embed, self.rnn = nn.Embedding(items, dim), nn.GRU(dim, dim, batch_first=True)
        self.excite = nn.Sequential(nn.Linear(dim, 3), nn.SiLU(), nn.Linear(3, dim), nn.Sigmoid())

    def forward(self, history):
        states, _ = self.rnn(self.embed(history))
        gated = states * self.excite(summarise(states))
        return F.linear(gated, self.embed.weight)


torch.manual_seed(139)
model = Recommender()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
stream = torch.randint(21, (200,))
for _ in range(5):
    starts = torch.randint(190, (4,)).tolist()
    inputs = torch.stack([stream[i : i + 6] for i in starts])
    targets = torch.stack([stream[i + 1 : i + 7] for i in starts])
    optimizer.zero_grad()
    F.cross_entropy(model(inputs).flatten(0, 1), targets.flatten()).backward()
    optimizer.step()
