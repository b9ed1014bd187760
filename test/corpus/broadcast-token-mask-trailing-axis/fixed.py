"""Train a recurrent tagger on padded sentences."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(12)
embed = nn.Embedding(20, 8)
rnn = nn.GRU(8, 10, batch_first=True)
head = nn.Linear(10, 4)
opt = torch.optim.Adam(nn.ModuleList([embed, rnn, head]).parameters(), lr=1e-2)

for tokens in torch.randint(1, 20, (5, 6, 6)):
    lengths = torch.randint(2, 7, (6,))
    mask = (torch.arange(6) < lengths[:, None]).float().unsqueeze(-1)
    states, _ = rnn(embed(tokens) * mask)
    losses = F.cross_entropy(head(states).transpose(1, 2), tokens % 4, reduction="none")
    loss = (losses * mask.squeeze(-1)).sum() / mask.sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
