"""Train a semi-supervised classifier on confident pseudo-labels."""

import torch
import torch.nn.functional as F
from torch import nn


@torch.no_grad()
def pseudo_labels(net, x):
    net.eval()
    confidence, label = net(x).softmax(1).max(1)
    net.train()
    return label, (confidence > 0.35).float()


torch.manual_seed(35)
model = nn.Sequential(nn.Linear(6, 12, bias=False), nn.BatchNorm1d(12), nn.ReLU(), nn.Linear(12, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9, nesterov=True)

for known, unknown in torch.randn(5, 2, 8, 6):
    model.train()
    guess, keep = pseudo_labels(model, unknown)
    noisy = unknown + 0.2 * torch.randn_like(unknown)
    logits = model(torch.cat([known, noisy]))
    loss = F.cross_entropy(logits[:8], known[:, :3].argmax(1))
    loss = loss + (keep * F.cross_entropy(logits[8:], guess, reduction="none")).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
