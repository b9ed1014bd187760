"""Train a recurrent decoder to spell a caption from an image feature."""

import torch
import torch.nn.functional as F
from torch import nn


class Captioner(nn.Module):
    def __init__(self, vocab=11, width=8):
        super().__init__()
        self.embed, self.cell = nn.Embedding(vocab, width), nn.GRUCell(width, width)
        self.out = nn.Linear(width, vocab)

    def advance(self, token, state):
        state = self.cell(self.embed(token), state)
        return self.out(state), state

    def forward(self, state, prefix):
        outputs = torch.zeros(*prefix.shape, self.out.out_features)
        for t in range(prefix.size(1)):
            outputs[:, t], state = self.advance(prefix[:, t], state)
        return outputs


torch.manual_seed(127)
model = Captioner()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for _ in range(5):
    caption = torch.randint(11, (6, 5))
    outputs = model(torch.randn(6, 8), caption[:, :-1])
    wanted = caption[:, 1:].reshape(-1)
    loss = F.cross_entropy(outputs.reshape(-1, 11), wanted)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
