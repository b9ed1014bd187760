"""Train a click model that blends gated expert logits."""

import torch
import torch.nn.functional as F
from torch import nn


class GatedExperts(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts, self.mixer = nn.Linear(6, 2 * 4), nn.Linear(6, 4)
        self.trust = nn.Linear(6, 1)

    def forward(self, x):
        votes = F.glu(self.experts(x), dim=1)
        blended = (self.mixer(x).softmax(dim=1) * votes).sum(dim=1, keepdim=True)
        return torch.sigmoid(self.trust(x)) * blended


torch.manual_seed(152)
model = GatedExperts()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for _ in range(5):
    x = torch.randn(9, 6)
    loss = F.binary_cross_entropy_with_logits(model(x), (x[:, :1] > 0).float())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
