"""Train image and text towers with a symmetric contrastive loss."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Clip(nn.Module):
    def __init__(self):
        super().__init__()
        self.visual = nn.Sequential(
            nn.Conv2d(3, 4, 2, 2), nn.GELU(), nn.Flatten(), nn.Linear(16, 8)
        )
        self.tokens = nn.Embedding(20, 8)
        self.text = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0)
        self.logit_scale = nn.Parameter(torch.ones([]) * np.log(1 / 0.07))

    def forward(self, image, text):
        mask = torch.full((5, 5), -math.inf).triu(1)
        h = self.text(self.tokens(text).permute(1, 0, 2), mask).permute(1, 0, 2)
        t = F.normalize(h[torch.arange(len(text)), text.argmax(-1)], dim=1)
        return self.logit_scale.exp() * F.normalize(self.visual(image), dim=1) @ t.t()


torch.manual_seed(64)
model = Clip()
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)

for image in torch.randn(5, 5, 3, 4, 4):
    text, labels = torch.randint(19, (5, 5)), torch.arange(5)
    text[labels, torch.randint(2, 5, (5,))] = 19
    logits = model(image, text)
    loss = (F.cross_entropy(logits, labels) + F.cross_entropy(logits.t(), labels)) / 2
    opt.zero_grad()
    loss.backward()
    opt.step()
    model.logit_scale.data.clamp_(0, math.log(100))
