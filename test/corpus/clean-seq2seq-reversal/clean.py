"""Train an encoder-decoder transformer to reverse sequences."""

import torch
import torch.nn.functional as F
from torch import nn


class Translator(nn.Module):
    def __init__(self, vocab=13, dim=8, length=6):
        super().__init__()
        self.embed = nn.Embedding(vocab, dim)
        self.place = nn.Parameter(0.1 * torch.randn(length, dim))
        self.core = nn.Transformer(dim, 2, 1, 1, 12, dropout=0.0, batch_first=True)
        self.head = nn.Linear(dim, vocab)

    def forward(self, source, prefix):
        mask = self.core.generate_square_subsequent_mask(prefix.size(1))
        source, prefix = (self.embed(t) + self.place for t in (source, prefix))
        return self.head(self.core(source, prefix, tgt_mask=mask))


torch.manual_seed(209)
model = Translator()
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for source in torch.randint(1, 13, (5, 4, 6)):
    target = F.pad(source.flip(1), (1, 0))
    optimizer.zero_grad()
    F.cross_entropy(model(source, target[:, :-1]).mT, target[:, 1:]).backward()
    optimizer.step()
