"""Train a language model with segment-level recurrence."""

import torch
import torch.nn.functional as F
from torch import nn


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(15, 8), nn.Linear(8, 15)
        self.q, self.kv = nn.Linear(8, 8, bias=False), nn.Linear(8, 16, bias=False)

    def forward(self, tokens, memory):
        x = self.embed(tokens)
        k, v = self.kv(torch.cat([memory, x])).chunk(2, -1)
        scores = torch.einsum("ibd,jbd->ijb", self.q(x), k) / 8**0.5
        mask = torch.ones(len(x), len(k)).triu(1 + len(memory)).bool()
        weights = scores.masked_fill(mask[:, :, None], -1e30).softmax(dim=1)
        return self.head(x + torch.einsum("ijb,jbd->ibd", weights, v)), x.detach()


torch.manual_seed(92)
model, memory = Recurrent(), torch.empty(0, 4, 8)
stream = torch.randint(15, (84,)).view(4, -1).t().contiguous()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for i in range(0, 20, 4):
    logits, memory = model(stream[i : i + 4], memory)
    loss = F.cross_entropy(logits.view(-1, 15), stream[i + 1 : i + 5].view(-1))
    opt.zero_grad()
    loss.backward()
    opt.step()
