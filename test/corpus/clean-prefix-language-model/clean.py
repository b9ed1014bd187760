"""Train a prefix language model to continue a prompt."""

import torch
import torch.nn.functional as F
from torch import nn

PROMPT = 4


class PrefixModel(nn.Module):
    def __init__(self, vocab=15, dim=10, length=8):
        super().__init__()
        self.embed, self.head = nn.Embedding(vocab, dim), nn.Linear(dim, vocab)
        self.qkv = nn.Linear(dim, 3 * dim, bias=False)
        visible = torch.ones(length, length).triu()
        visible[:PROMPT] = 1
        self.register_buffer("bias", (1 - visible) * -1e4)

    def forward(self, tokens):
        x = self.embed(tokens)
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        weights = (k @ q.mT / 3 + self.bias).softmax(dim=1)
        return self.head(x + weights.mT @ v)


torch.manual_seed(223)
model = PrefixModel()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for text in torch.randint(15, (5, 3, 9)):
    labels = text[:, 1:].clone()
    labels[:, : PROMPT - 1] = -100
    optimizer.zero_grad()
    F.cross_entropy(model(text[:, :-1]).mT, labels).backward()
    optimizer.step()
