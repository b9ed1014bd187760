"""Train an image captioner on packed captions of different lengths."""

import torch
import torch.nn.functional as F
import torch.nn.utils.rnn as rnn_utils
from torch import nn


class Captioner(nn.Module):
    def __init__(self):
        super().__init__()
        self.image, self.embed = nn.Linear(7, 6), nn.Embedding(14, 6, padding_idx=0)
        self.rnn, self.out = nn.LSTM(6, 8), nn.Linear(8, 14)

    def forward(self, features, captions, lengths):
        x = torch.cat([self.image(features).unsqueeze(1), self.embed(captions)], 1)
        packed = rnn_utils.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
        return self.out(self.rnn(packed)[0].data)


torch.manual_seed(93)
model = Captioner()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)

for features in torch.randn(5, 4, 7):
    lengths = torch.randint(2, 6, (4,))
    captions = rnn_utils.pad_sequence([torch.randint(1, 14, (int(n),)) for n in lengths], True)
    targets = rnn_utils.pack_padded_sequence(captions, lengths, True, enforce_sorted=False).data
    loss = F.cross_entropy(model(features, captions, lengths), targets)
    opt.zero_grad()
    loss.backward()
    opt.step()
