"""Resume a small regressor from a saved state and keep training it."""

import torch
import torch.nn.functional as F
from torch import nn


def make_net():
    return nn.Sequential(nn.Linear(6, 10), nn.SiLU(), nn.Linear(10, 2))


class Run:
    def __init__(self):
        self.net = make_net()
        self.opt = torch.optim.AdamW(self.net.parameters(), lr=1e-2)

    def resume(self, checkpoint):
        state = {k.removeprefix("module."): v for k, v in checkpoint["model"].items()}
        self.net.load_state_dict(state)

    def train_step(self, x, y):
        self.net.zero_grad()
        F.smooth_l1_loss(self.net(x), y).backward()
        self.opt.step()


torch.manual_seed(103)
saved = {"model": {f"module.{k}": v for k, v in make_net().state_dict().items()}}
run = Run()
run.resume(saved)
for inputs in torch.randn(5, 8, 6):
    run.train_step(inputs, inputs[:, :2].sin())
