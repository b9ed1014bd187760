"""Train a recurrent forecaster with a small callback system."""

import torch
import torch.nn.functional as F
from torch import nn


class Clipper:
    def __init__(self, params, limit):
        self.params, self.limit = list(params), limit

    def __call__(self):
        nn.utils.clip_grad_norm_(self.params, self.limit)  # expect: clip-no-effect


def fire(event):
    for callback in callbacks.get(event, []):
        callback()  # expect: clip-no-effect


torch.manual_seed(109)
rnn, head = nn.RNN(2, 7, batch_first=True), nn.Linear(7, 1)
params = [*rnn.parameters(), *head.parameters()]
optimizer = torch.optim.SGD(params, lr=0.05)
callbacks = {"after_loss": [Clipper(params, 0.1)]}  # expect: clip-no-effect

for series in torch.randn(5, 4, 6, 2):
    optimizer.zero_grad()
    states, _ = rnn(series)
    loss = F.mse_loss(head(states[:, -1]).squeeze(1), series.sum(dim=(1, 2)))
    fire("after_loss")  # expect: clip-no-effect
    loss.backward()
    fire("after_backward")
    optimizer.step()
