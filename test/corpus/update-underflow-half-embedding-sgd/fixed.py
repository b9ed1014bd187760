"""Train user and item embeddings for rating prediction."""

import torch
import torch.nn.functional as F
from torch import nn


class Recommender(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.users = nn.Embedding(10, 4)
        self.items = nn.Embedding(12, 4)
        for table in self.parameters():
            nn.init.uniform_(table, 0.5, 1.5)
        self.to(dtype)

    def forward(self, user, item):
        return (self.users(user).float() * self.items(item).float()).sum(1)


torch.manual_seed(34)
model = Recommender(torch.float32)
opt = torch.optim.SGD(model.parameters(), lr=5e-5)

for _ in range(5):
    user, item = torch.randint(10, (32,)), torch.randint(12, (32,))
    loss = F.mse_loss(model(user, item), 3.0 + (user + item) % 3)
    opt.zero_grad()
    loss.backward()
    opt.step()
