"""Train a gated dilated convolution stack to predict the next audio sample."""

import torch
import torch.nn.functional as F
from torch import nn


class GatedConv(nn.Module):
    def __init__(self, width, dilation):
        super().__init__()
        self.margin = (dilation, 0)
        self.conv = nn.Conv1d(width, 2 * width, 2, dilation=dilation)

    def forward(self, x):
        padded = F.pad(x, self.margin)
        signal, gate = self.conv(padded).chunk(2, dim=1)
        return x + signal.tanh() * gate.sigmoid()


def predict(codes):
    return stack(embed(codes).transpose(1, 2))


torch.manual_seed(138)
embed = nn.Embedding(16, 6)
stack = nn.Sequential(*(GatedConv(6, 2**level) for level in range(2)), nn.Conv1d(6, 16, 1))
optimizer = torch.optim.Adam([*embed.parameters(), *stack.parameters()], lr=1e-2)
for audio in torch.randint(16, (5, 3, 11)):
    optimizer.zero_grad()
    F.cross_entropy(predict(audio[:, :-1]), audio[:, 1:]).backward()
    optimizer.step()
