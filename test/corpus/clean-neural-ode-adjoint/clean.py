"""Train a neural ODE with the adjoint method."""

import torch
from torch import nn

torch.manual_seed(70)
dynamics = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))


class Integrate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, y, dt, *params):
        for _ in range(4):
            y = y + dt * dynamics(y)
        ctx.dt = dt
        ctx.save_for_backward(y, *params)
        return y

    @staticmethod
    def backward(ctx, adjoint):
        y, *params = ctx.saved_tensors
        totals = [torch.zeros_like(p) for p in params]
        for _ in range(4):
            with torch.enable_grad():
                y = y.detach().requires_grad_()
                slope = dynamics(y)
                dy, *dp = torch.autograd.grad(slope, [y, *params], adjoint)
            y, adjoint = y - ctx.dt * slope, adjoint + ctx.dt * dy
            totals = [total + ctx.dt * g for total, g in zip(totals, dp)]
        return adjoint, None, *totals


opt = torch.optim.RMSprop(dynamics.parameters(), lr=1e-2)

for start in torch.randn(5, 8, 2):
    loss = (Integrate.apply(start, 0.1, *dynamics.parameters()) - start.flip(1)).abs().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
