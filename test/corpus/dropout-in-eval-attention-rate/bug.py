"""Train an attention regressor on sets of points, scoring it before every update."""

import torch
import torch.nn.functional as F
from torch import nn


class SetAttention(nn.Module):
    def __init__(self, dim, rate):
        super().__init__()
        self.qkv, self.rate = nn.Linear(dim, 3 * dim, bias=False), rate
        self.out = nn.Linear(dim, 1)

    def forward(self, points):
        q, k, v = self.qkv(points).unsqueeze(1).chunk(3, dim=-1)
        options = {"dropout_p": self.rate}  # expect: dropout-in-eval
        mixed = F.scaled_dot_product_attention(q, k, v, **options)  # expect: dropout-in-eval
        return self.out(mixed.mean(dim=(1, 2))).squeeze(1)


@torch.inference_mode()
def score(net, points):
    net.eval()
    error = F.l1_loss(net(points), points.amax(dim=(1, 2))).item()
    net.train()
    return error


torch.manual_seed(114)
model = SetAttention(4, 0.25)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
held_out, curve = torch.randn(7, 5, 4), []
for sets in torch.randn(5, 6, 5, 4):
    curve.append(score(model, held_out))
    optimizer.zero_grad()
    F.mse_loss(model(sets), sets.amax(dim=(1, 2))).backward()
    optimizer.step()
