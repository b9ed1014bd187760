"""Train a small patch classifier with decoupled weight decay."""

import torch
import torch.nn.functional as F
from torch import nn


class PatchNet(nn.Module):
    def __init__(self, dim=8):
        super().__init__()
        self.patch = nn.Linear(5, dim)
        self.token = nn.Parameter(torch.randn(1, 1, dim))
        self.block = nn.TransformerEncoderLayer(dim, 2, 12, 0.0, batch_first=True)
        self.head = nn.Linear(dim, 3)

    def forward(self, patches):
        token = self.token.expand(len(patches), -1, -1)
        return self.head(self.block(torch.cat([token, self.patch(patches)], dim=1))[:, 0])


def decay_groups(net):
    decay, plain = [], []
    for module in net.modules():
        own = list(module.parameters(recurse=False))
        if isinstance(module, (nn.Linear, nn.MultiheadAttention)):
            decay += own
        else:
            plain += own
    return [{"params": decay}, {"params": plain, "weight_decay": 0.0}]


torch.manual_seed(102)
model = PatchNet()
optimizer = torch.optim.AdamW(decay_groups(model), lr=3e-3)
for batch in torch.randn(5, 4, 6, 5):
    model.zero_grad()
    F.cross_entropy(model(batch), batch[:, 0, :3].argmax(dim=1)).backward()
    optimizer.step()
