"""Learn an input prompt and a label map for a frozen image network."""

import torch
import torch.nn.functional as F
from torch import nn


class Prompted(nn.Module):
    def __init__(self):
        super().__init__()
        stem = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.Dropout2d(0.2)]
        self.frozen = nn.Sequential(*stem, nn.Flatten()).requires_grad_(False)
        self.prompt = nn.Parameter(torch.zeros(2, 5, 5))
        self.label_map = nn.Sequential(nn.Dropout(0.1), nn.Linear(36, 3))

    def train(self, mode=True):
        super().train(mode)
        self.frozen.eval()
        return self

    def forward(self, images):
        return self.label_map(self.frozen(images + self.prompt))


torch.manual_seed(213)
model = Prompted().train()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for image in torch.randn(5, 1, 2, 5, 5):
    optimizer.zero_grad()
    F.cross_entropy(model(image), image[:, 0, 0, :3].argmax(dim=1)).backward()
    optimizer.step()
