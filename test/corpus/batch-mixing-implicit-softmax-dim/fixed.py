"""Train a self-attentive sentence classifier."""

import torch
import torch.nn.functional as F
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(25, 8)
        self.hops = nn.Linear(8, 2, bias=False)
        self.normalise = nn.Softmax(dim=-1)
        self.head = nn.Linear(16, 3)

    def forward(self, tokens):
        x = self.embed(tokens)
        attention = self.normalise(self.hops(x.tanh()).transpose(1, 2))
        return self.head((attention @ x).flatten(1))


torch.manual_seed(48)
model = Classifier()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for tokens in torch.randint(25, (5, 6, 7)):
    loss = F.cross_entropy(model(tokens), tokens[:, 0] % 3)
    opt.zero_grad()
    loss.backward()
    opt.step()
