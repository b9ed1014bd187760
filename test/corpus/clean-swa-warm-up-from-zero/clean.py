"""Train a classifier with warm-up and stochastic weight averaging."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import swa_utils
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(84)
model = nn.Sequential(nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))
average = swa_utils.AveragedModel(model)
opt = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
schedule = torch.optim.lr_scheduler.LambdaLR(opt, lambda step: min(1.0, step / 3))
data = torch.randn(16, 6)
loader = DataLoader(TensorDataset(data, data[:, :3].argmax(1)), batch_size=8, shuffle=True)

for _ in range(3):
    for x, y in loader:
        loss = F.cross_entropy(model(x), y, label_smoothing=0.1)
        opt.zero_grad()
        loss.backward()
        opt.step()
        schedule.step()
    average.update_parameters(model)
    swa_utils.update_bn(loader, average)
