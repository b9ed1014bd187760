"""Train a regressor on the points it is least certain about."""

import torch
import torch.nn.functional as F
from torch import nn


@torch.no_grad()
def uncertainty(net, pool, draws=4):
    net.eval()
    for module in net.modules():
        if isinstance(module, nn.Dropout):
            module.train()
    spread = torch.stack([net(pool) for _ in range(draws)]).std(dim=0)
    net.train()
    return spread.squeeze(1)


torch.manual_seed(212)
stem = [nn.Linear(3, 12, bias=False), nn.BatchNorm1d(12), nn.ReLU(), nn.Dropout(0.3)]
model = nn.Sequential(*stem, nn.Linear(12, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for pool in torch.randn(5, 16, 3):
    x = pool[uncertainty(model, pool).topk(6).indices]
    optimizer.zero_grad()
    F.mse_loss(model(x), x.prod(dim=1, keepdim=True)).backward()
    optimizer.step()
