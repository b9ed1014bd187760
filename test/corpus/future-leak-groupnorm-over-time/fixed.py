"""Train a convolutional language model."""

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv = nn.Sequential(nn.ConstantPad1d((2, 0), 0.0), nn.Conv1d(width, width, 3))
        self.norm = nn.LayerNorm(width)

    def forward(self, x):
        hidden = F.gelu(self.conv(x.transpose(1, 2)))
        return x + self.norm(hidden.transpose(1, 2))


def sequence_loss(logits, targets):
    return -logits.log_softmax(dim=-1).gather(-1, targets.unsqueeze(-1)).mean()


torch.manual_seed(140)
model = nn.Sequential(nn.Embedding(14, 6), Block(6), Block(6), nn.Linear(6, 14))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for text in torch.randint(14, (5, 4, 9)):
    optimizer.zero_grad()
    sequence_loss(model(text[:, :-1]), text[:, 1:]).backward()
    optimizer.step()
