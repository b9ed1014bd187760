"""Train a small image classifier and validate it after every step."""

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 6, 3)
        self.head = nn.Linear(6, 2)

    def forward(self, x):
        h = nn.Dropout2d(0.25)(self.conv(x).relu())  # expect: dropout-in-eval
        return self.head(h.mean((2, 3)))


torch.manual_seed(37)
model, held_out = Net(), torch.randn(6, 1, 5, 5)
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for x in torch.randn(5, 6, 1, 5, 5):
    model.train()
    opt.zero_grad()
    F.cross_entropy(model(x), (x.mean((1, 2, 3)) > 0).long()).backward()
    opt.step()
    model.eval()
    with torch.inference_mode():
        print(model(held_out).argmax(1).tolist())
