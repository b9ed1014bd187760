"""Train a query-based detector with bipartite matching."""

import itertools

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(73)
queries = nn.Embedding(4, 8)
attention = nn.MultiheadAttention(8, 2)
stem, classes, boxes = (
    nn.Conv2d(3, 8, 2, 2),
    nn.Linear(8, 3),
    nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4)),
)
model = nn.ModuleList([queries, attention, stem, classes, boxes])
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
orders, rows = torch.tensor(list(itertools.permutations(range(4), 2))), torch.arange(4)[:, None]

for image in torch.randn(5, 4, 3, 4, 4):
    true_box, true_class = torch.rand(4, 2, 4), torch.randint(2, (4, 2))
    memory = stem(image).flatten(2).permute(2, 0, 1)
    q = queries.weight.unsqueeze(1).repeat(1, 4, 1)
    h = (q + attention(q, memory, memory)[0]).transpose(0, 1)
    logits, box = classes(h), boxes(h).sigmoid()
    with torch.no_grad():
        fit = logits.softmax(-1).gather(2, true_class[:, None].expand(-1, 4, -1))
        cost = torch.cdist(box, true_box, p=1) - fit
        match = orders[cost[:, orders, torch.arange(2)].sum(-1).argmin(1)]
    labels = torch.full((4, 4), 2)
    labels[rows, match] = true_class
    loss = F.cross_entropy(logits.transpose(1, 2), labels, torch.tensor([1, 1, 0.1]))
    loss = loss + 5 * F.l1_loss(box[rows, match], true_box)
    opt.zero_grad()
    loss.backward()
    opt.step()
