"""Train a depth estimator with the scale-invariant logarithmic loss."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def silog(predicted, truth):
    gap = predicted.log() - truth.log()
    return (gap.square().mean() - 0.85 * gap.mean().square()).sqrt()


torch.manual_seed(13)
model = nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.ELU(), nn.Conv2d(6, 1, 1), nn.Softplus())
opt = torch.optim.AdamW(model.parameters(), lr=1e-2)
images = torch.rand(20, 3, 5, 7)
loader = DataLoader(TensorDataset(images, 1 + 4 * images.mean(1)), batch_size=4)

for image, depth in loader:
    loss = silog(model(image)[:, 0], depth)
    opt.zero_grad()
    loss.backward()
    opt.step()
