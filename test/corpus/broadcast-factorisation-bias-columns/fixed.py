"""Fit a biased matrix factorisation to ratings with hand-written gradient descent."""

import torch
from torch import nn

torch.manual_seed(121)
tables = {
    "user": nn.Embedding(9, 4),
    "item": nn.Embedding(7, 4),
    "user_bias": nn.Embedding(9, 1),
    "item_bias": nn.Embedding(7, 1),
}


def predict(users, items):
    affinity = (tables["user"](users) * tables["item"](items)).sum(dim=1)
    offset = tables["user_bias"](users) + tables["item_bias"](items)
    return 3.0 + affinity + offset.squeeze(1)


for _ in range(5):
    users, items = torch.randint(9, (12,)), torch.randint(7, (12,))
    stars = torch.randint(1, 6, (12,)).float()
    (predict(users, items) - stars).square().mean().backward()
    with torch.no_grad():
        for table in tables.values():
            table.weight -= 0.05 * table.weight.grad
            table.weight.grad = None
