"""Train a transformer to recommend the next item of a shopping history."""

import torch
import torch.nn.functional as F
from torch import nn


class NextItem(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = nn.Embedding(20, 8)
        self.position = nn.Parameter(0.1 * torch.randn(6, 8))
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)
        self.mask = torch.triu(torch.ones(6, 6), diagonal=1)  # expect: future-leak

    def forward(self, history):
        x = self.items(history) + self.position
        h = self.layer(x, src_mask=self.mask)  # expect: future-leak
        return h @ self.items.weight.T


torch.manual_seed(55)
model = NextItem()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for history in torch.randint(20, (5, 6, 7)):
    logits = model(history[:, :-1])
    loss = F.cross_entropy(logits.transpose(1, 2), history[:, 1:])
    opt.zero_grad()
    loss.backward()
    opt.step()
