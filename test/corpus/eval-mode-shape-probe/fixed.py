"""Train an image classifier whose head is sized from its backbone."""

import torch
import torch.nn.functional as F
from torch import nn


def output_width(module, shape):
    module.eval()
    with torch.no_grad():
        width = module(torch.zeros(2, *shape)).size(1)
    module.train()
    return width


class Classifier(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        stem = [nn.Conv2d(shape[0], 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU()]
        self.backbone = nn.Sequential(*stem, nn.MaxPool2d(2), nn.Flatten())
        self.head = nn.Linear(output_width(self.backbone, shape), classes)

    def forward(self, images):
        return self.head(self.backbone(images))


torch.manual_seed(111)
model = Classifier((2, 6, 6), 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for images in torch.randn(5, 7, 2, 6, 6):
    loss = F.cross_entropy(model(images), images[:, 0, 0, :3].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
