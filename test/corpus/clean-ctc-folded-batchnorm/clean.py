"""Train a speech recogniser with CTC and frequency masking."""

import torch
import torch.nn.functional as F
from torch import nn


class Acoustic(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Sequential(nn.Conv1d(6, 8, 3, 2, 1), nn.Hardtanh(0, 20, inplace=True))
        self.rnn = nn.GRU(8, 8, bidirectional=True)
        self.head = nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, 5, bias=False))

    def forward(self, mel):
        h, _ = self.rnn(self.conv(mel).permute(2, 0, 1))
        t, n = h.shape[:2]
        return self.head(h.view(t, n, 2, -1).sum(2).view(t * n, -1)).view(t, n, -1)


torch.manual_seed(72)
model = Acoustic()
opt = torch.optim.AdamW(model.parameters(), lr=3e-3)

for mel in torch.randn(5, 3, 6, 16):
    mel[:, torch.randint(6, (1,))] = 0
    text = torch.randint(1, 5, (7,))
    loss = F.ctc_loss(model(mel).log_softmax(-1), text, [8, 7, 6], [3, 2, 2])
    opt.zero_grad()
    loss.backward()
    opt.step()
