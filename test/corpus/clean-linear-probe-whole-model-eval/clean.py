"""Train a linear probe on a frozen convolutional network."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(94)
model = nn.Sequential(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.Dropout2d(0.1))
model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3)])

for name, p in model.named_parameters():
    p.requires_grad = name.startswith("6.")
model[6].weight.data.normal_(std=0.01)
model[6].bias.data.zero_()
opt = torch.optim.SGD(filter(lambda p: p.requires_grad, model.parameters()), 0.3, momentum=0.9)
model.eval()

for x in torch.randn(5, 6, 3, 5, 5):
    loss = F.cross_entropy(model(x), x.mean((2, 3)).argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
