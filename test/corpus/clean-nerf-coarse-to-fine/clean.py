"""Train coarse and fine radiance fields with hierarchical sampling."""

import torch
import torch.nn.functional as F
from torch import nn


def mlp(n_in, hidden, n_out):
    return nn.Sequential(nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, n_out))


def render(net, origin, direction, z):
    points = origin[:, None] + direction[:, None] * z[..., None]
    raw = net(torch.cat([points, points.sin(), points.cos()], -1))
    gaps = torch.cat([z.diff(dim=-1), torch.full_like(z[:, :1], 1e10)], -1)
    alpha = 1 - torch.exp(-F.softplus(raw[..., 3]) * gaps)
    through = torch.cumprod(F.pad(1 - alpha + 1e-10, (1, 0), value=1.0), -1)[:, :-1]
    weights = alpha * through
    return (weights[..., None] * raw[..., :3].sigmoid()).sum(-2), weights


torch.manual_seed(69)
coarse, fine = mlp(9, 12, 4), mlp(9, 12, 4)
opt = torch.optim.Adam([*coarse.parameters(), *fine.parameters()], lr=5e-3)

for origin, direction in torch.randn(5, 2, 6, 3):
    z, colour = torch.linspace(0.5, 2, 6).expand(6, 6), direction.sigmoid()
    rough, weights = render(coarse, origin, direction, z)
    bins = torch.searchsorted(weights.detach().cumsum(-1), torch.rand(6, 4)).clamp(max=5)
    extra = z.gather(1, bins) + 0.3 * torch.rand(6, 4)
    sharp, _ = render(fine, origin, direction, torch.cat([z, extra], -1).sort(-1).values)
    loss = F.mse_loss(rough, colour) + F.mse_loss(sharp, colour)
    opt.zero_grad()
    loss.backward()
    opt.step()
