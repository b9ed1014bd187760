"""Train a per-frame scorer that is conditioned on a summary of its clip."""

import torch
import torch.nn.functional as F
from torch import nn


def per_frame(context, frames):
    return context.repeat(frames, 1)  # expect: batch-mixing


class FrameScorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.frame, self.summary = nn.Linear(6, 8), nn.Linear(6, 3)
        self.head = nn.Sequential(nn.Tanh(), nn.Linear(11, 1))

    def forward(self, clips):
        size, frames, _ = clips.shape
        local = self.frame(clips.flatten(0, 1))
        context = per_frame(self.summary(clips.mean(dim=1)), frames)  # expect: batch-mixing
        joined = torch.cat([local, context], dim=1)  # expect: batch-mixing
        return self.head(joined).view(size, frames)


torch.manual_seed(134)
model = FrameScorer()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for clips in torch.randn(5, 4, 5, 6):
    salient = (clips[..., 0] > clips[..., 0].mean(dim=1, keepdim=True)).float()
    optimizer.zero_grad()
    F.binary_cross_entropy_with_logits(model(clips), salient).backward()
    optimizer.step()
