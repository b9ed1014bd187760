"""Train a bidirectional encoder to fill in hidden tokens."""

import torch
import torch.nn.functional as F
from torch import nn

VOCAB, MASK = 18, 17


def corrupt(tokens):
    hidden = torch.rand(tokens.shape) < 0.3
    hidden[:, 2] = True
    return tokens.masked_fill(hidden, MASK), tokens.masked_fill(~hidden, -100)


torch.manual_seed(208)
embed, place = nn.Embedding(VOCAB, 8), nn.Parameter(0.1 * torch.randn(7, 8))
encoder = nn.TransformerEncoderLayer(8, 2, 12, 0.1, batch_first=True)
optimizer = torch.optim.AdamW([embed.weight, place, *encoder.parameters()], lr=3e-3)
for start in torch.randint(MASK, (5, 4, 1)):
    inputs, labels = corrupt((start + torch.arange(7)) % MASK)
    logits = encoder(embed(inputs) + place) @ embed.weight.t()
    optimizer.zero_grad()
    F.cross_entropy(logits.view(-1, VOCAB), labels.view(-1)).backward()
    optimizer.step()
