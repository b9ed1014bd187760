"""Tune a recurrent language model with direct preference optimisation."""

import copy

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(12, 6), nn.Linear(6, 12)
        self.rnn, self.drop = nn.GRU(6, 6, batch_first=True), nn.Dropout(0.0)

    def forward(self, text):
        logits = self.head(self.drop(self.rnn(self.embed(text))[0]))[:, :-1]
        token_logp = logits.log_softmax(-1).gather(2, text[:, 1:, None]).squeeze(2)
        return token_logp[:, 2:].sum(1)


torch.manual_seed(97)
policy = Model()
reference = copy.deepcopy(policy).eval()
opt = torch.optim.RMSprop(policy.parameters(), lr=1e-3)

for text in torch.randint(12, (5, 6, 7)):
    text[3:, :3] = text[:3, :3]
    with torch.no_grad():
        ref_chosen, ref_rejected = reference(text).chunk(2)
    chosen, rejected = policy(text).chunk(2)
    loss = -F.logsigmoid(0.1 * ((chosen - rejected) - (ref_chosen - ref_rejected))).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
