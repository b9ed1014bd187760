"""Train a class-conditional image filter with feature-wise modulation."""

import torch
import torch.nn.functional as F
from torch import nn


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 3, padding=1)
        self.gain = nn.Embedding(3, 4)
        self.out = nn.Conv2d(4, 1, 1)

    def forward(self, image, style):
        gain = self.gain(style)[:, :, None, None]
        return self.out(F.relu(self.conv(image) * (1 + gain)))


torch.manual_seed(14)
model = Filter()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for image in torch.randn(5, 4, 1, 4, 6):
    style = torch.randint(3, (4,))
    loss = F.mse_loss(model(image, style), image * style.view(-1, 1, 1, 1))
    opt.zero_grad()
    loss.backward()
    opt.step()
