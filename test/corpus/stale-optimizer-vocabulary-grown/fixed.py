"""Fine-tune an intent classifier on text with a few extra tokens."""

import torch
import torch.nn.functional as F
from torch import nn


def add_tokens(net, extra):
    old = net["embed"].weight.detach()
    rows = torch.cat([old, old.mean(dim=0).expand(extra, -1)])
    net["embed"] = nn.Embedding.from_pretrained(rows, freeze=False)


def classify(net, tokens):
    return net["head"](net["embed"](tokens).tanh().mean(dim=1))


def main():
    torch.manual_seed(104)
    net = nn.ModuleDict({"embed": nn.Embedding(20, 8), "head": nn.Linear(8, 3)})
    add_tokens(net, 4)
    optimizer = torch.optim.Adagrad(net.parameters(), lr=0.1)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    for tokens in torch.randint(24, (5, 6, 7)):
        optimizer.zero_grad()
        F.cross_entropy(classify(net, tokens), tokens[:, 0] % 3).backward()
        optimizer.step()
        schedule.step()


if __name__ == "__main__":
    main()
