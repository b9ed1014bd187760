"""Train on a second task with elastic weight consolidation."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(81)
model = nn.Sequential(nn.Linear(5, 10), nn.ReLU(), nn.Dropout(0.1), nn.Linear(10, 2))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
fisher = {n: torch.zeros_like(p) for n, p in model.named_parameters()}
anchor = {n: p.detach().clone() for n, p in model.named_parameters()}
model.eval()

for sample in torch.randn(4, 1, 5):
    model.zero_grad()
    output = model(sample)
    F.nll_loss(output.log_softmax(1), output.argmax(1)).backward()
    for n, p in model.named_parameters():
        fisher[n] += p.grad.data**2 / 4
model.train()

for x in torch.randn(5, 10, 5):
    penalty = sum((fisher[n] * (p - anchor[n]) ** 2).sum() for n, p in model.named_parameters())
    loss = F.cross_entropy(model(x), (x[:, 1] > 0).long()) + 10 * penalty
    opt.zero_grad()
    loss.backward()
    opt.step()
