"""Train a question answerer that attends over image regions."""

import torch
import torch.nn.functional as F
from torch import nn


class Answerer(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(5, 8, bias=False)
        self.key = nn.Linear(6, 8, bias=False)
        self.value = nn.Linear(6, 8)
        self.out = nn.Linear(8, 3)

    def forward(self, words, regions):
        q, k, v = self.query(words), self.key(regions), self.value(regions)
        return self.out(F.scaled_dot_product_attention(q, k, v).mean(1))


torch.manual_seed(41)
model = Answerer()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for words, regions in zip(torch.randn(5, 6, 4, 5), torch.randn(5, 6, 7, 6)):
    loss = F.cross_entropy(model(words, regions), regions[:, 0, :3].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
