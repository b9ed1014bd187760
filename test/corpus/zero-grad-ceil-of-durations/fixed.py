"""Train the pitch and duration predictors of a speech synthesiser."""

import torch
import torch.nn.functional as F
from torch import nn


class Prosody(nn.Module):
    def __init__(self):
        super().__init__()
        self.phones = nn.Embedding(15, 8)
        self.pitch = nn.Linear(8, 1)
        self.duration = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1))

    def forward(self, phones):
        h = self.phones(phones)
        frames = self.duration(h).exp()
        return self.pitch(h).squeeze(-1), frames.squeeze(-1)


torch.manual_seed(43)
model = Prosody()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for phones in torch.randint(15, (5, 4, 7)):
    pitch, frames = model(phones)
    loss = F.mse_loss(pitch, phones / 15) + F.l1_loss(frames, 1.0 + phones % 4)
    opt.zero_grad()
    loss.backward()
    opt.step()
