"""Small models for the frontends, each taking (x: [N, 4], y: [N]). `# here` marks the line to blame."""

import inspect

import torch
import torch.nn.functional as F
from torch import nn

# Recent releases have taken these out of `torch.jit`, but they work as before.
from torch.jit._script import script
from torch.jit._trace import trace

__all__ = ["script", "trace"]


class Healthy(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Tanh(), nn.Dropout(0.1))
        self.head = nn.Linear(8, 1)

    def forward(self, x, y):
        h = self.body(x)
        h = h + (h.round() - h).detach()
        return F.mse_loss(self.head(h).squeeze(-1), y)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(4, 4, bias=False)
        self.decode = nn.Linear(4, 4, bias=False)
        self.decode.weight = self.encode.weight
        self.teacher = nn.Linear(4, 4).requires_grad_(False)

    def forward(self, x, y):
        h = self.decode(self.encode(x).relu())
        distances = (h[:, None] - self.teacher(x).detach()[None]).square().sum(-1)
        return (distances.softmax(1).diagonal() - y).square().mean()


class Detached(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(4, 4)
        self.head = nn.Linear(4, 1)

    def forward(self, x, y):
        gate = self.gate(x).sigmoid().detach()  # here
        return F.mse_loss(self.head(x * gate).view(-1), y)


class Unused(nn.Module):
    def __init__(self):
        super().__init__()
        self.spare = nn.Linear(4, 4)  # here
        self.head = nn.Linear(4, 1)

    def forward(self, x, y):
        return F.mse_loss(self.head(x).view(-1), y)


class Broadcast(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 1)

    def forward(self, x, y):
        error = self.head(x) - y  # here
        return error.square().mean()


class BroadcastInLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 1)

    def forward(self, x, y):
        prediction = self.head(x)
        return F.mse_loss(prediction, y)  # here


class DoubleActivation(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 3)

    def forward(self, x, y):
        probabilities = F.softmax(self.head(x), dim=-1)
        return F.cross_entropy(probabilities, (y > 0).long())  # here


class NoGrad(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(4, 4)
        self.head = nn.Linear(4, 1)

    def forward(self, x, y):
        with torch.no_grad():  # here
            gate = self.gate(x)
        return F.mse_loss(self.head(x * gate).view(-1), y)


def inputs(count=5):
    return torch.randn(count, 4), torch.randn(count)


def marked_line(cls):
    lines, first = inspect.getsourcelines(cls)
    return next(first + at for at, line in enumerate(lines) if line.endswith("# here\n"))
