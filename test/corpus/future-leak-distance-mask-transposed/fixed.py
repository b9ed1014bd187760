"""Train a sliding-window attention model to predict the next event."""

import torch
import torch.nn.functional as F
from torch import nn


def window(length, width):
    steps = torch.arange(length)
    age = steps[:, None] - steps[None, :]
    return (age >= 0) & (age < width)


class Local(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.qkv = nn.Linear(dim, 3 * dim, bias=False)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        keep = window(x.size(1), 3)
        mixed = F.scaled_dot_product_attention(q, k, v, keep)
        return x + mixed.transpose(1, 2).flatten(2)


def shifted_loss(logits, labels):
    return F.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())


torch.manual_seed(136)
model = nn.Sequential(nn.Embedding(15, 8), Local(8), nn.Linear(8, 15))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for tokens in torch.randint(15, (5, 3, 7)):
    optimizer.zero_grad()
    shifted_loss(model(tokens), tokens).backward()
    optimizer.step()
