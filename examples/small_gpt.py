"""A small GPT on random tokens. Its options plant the faults that `sb probe` finds.

sb probe --out good examples/small_gpt.py
sb probe --out bad examples/small_gpt.py --fault drift
sb compare good bad
sb probe --out nan examples/small_gpt.py --fault backward-nan
"""

import argparse

import torch
import torch.nn.functional as F
from torch import nn

VOCABULARY, HEADS = 256, 4


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = (
            part.view(batch, length, HEADS, -1).transpose(1, 2)
            for part in self.qkv(x).split(width, dim=2)
        )
        scores = q @ k.transpose(2, 3) / (width // HEADS) ** 0.5
        future = torch.ones(length, length, dtype=torch.bool, device=x.device).triu(1)
        weights = scores.masked_fill(future, float("-inf")).softmax(dim=-1)
        return self.out((weights @ v).transpose(1, 2).reshape(x.shape))


class FeedForward(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)
        self.fault = None

    def forward(self, x):
        h = F.gelu(self.up(x))
        if self.fault == "forward-nan":
            h = torch.log(h)  # forward-nan
        if self.fault == "backward-nan":
            h = h + torch.sqrt(h * 0)  # backward-nan
        h = self.down(h)
        if self.fault == "drift":
            return h * 1.001  # drift
        return h


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.attention = nn.LayerNorm(width), Attention(width)
        self.norm2, self.mlp = nn.LayerNorm(width), FeedForward(width)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.dropout(self.mlp(self.norm2(x)))


class GPT(nn.Module):
    def __init__(self, width=32, depth=3, length=16):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Embedding(length, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, VOCABULARY, bias=False)

    def forward(self, tokens):
        x = self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1]).to(tokens))
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


def train_step(model, optimizer, batch=4):
    length, device = model.positions.num_embeddings, model.head.weight.device
    tokens = torch.randint(VOCABULARY, (batch, length + 1), device=device)
    loss = F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--fault", choices=("drift", "forward-nan", "backward-nan"))
    parser.add_argument("--steps", type=int, default=3)
    options = parser.parse_args()
    torch.manual_seed(0)
    model = GPT()
    model.blocks[1].mlp.fault = options.fault
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for step in range(1, options.steps + 1):
        print(f"step {step}/{options.steps} | train loss {train_step(model, optimizer):.6f}")
