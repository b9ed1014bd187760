"""Fine-tune a residual tagger on frozen word vectors with activation checkpointing."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


class Tagger(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.embed = nn.Embedding.from_pretrained(torch.randn(15, width))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU()) for _ in range(2)
        )
        self.head = nn.Linear(width, 3)

    def forward(self, tokens):
        hidden = self.embed(tokens)
        for block in self.blocks:
            hidden = hidden + checkpoint(block, hidden, use_reentrant=True)  # expect: dead-param
        return self.head(hidden)


torch.manual_seed(112)
model = Tagger()
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-2)

for _ in range(5):
    tokens = torch.randint(15, (4, 6))
    loss = F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten() % 3)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
