"""Train face embeddings with a softmax loss and a centre loss."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(28)
model = nn.ModuleDict({"trunk": nn.Linear(8, 5), "head": nn.Linear(5, 4)})
centres = nn.Parameter(torch.randn(4, 5))
groups = [{"params": model.parameters()}, {"params": [centres], "lr": 0.5}]
opt = torch.optim.SGD(groups, lr=0.05)

for x in torch.randn(5, 12, 8):
    identity = x[:, :4].argmax(1)
    embedding = model["trunk"](x).tanh()
    loss = F.cross_entropy(model["head"](embedding), identity)
    loss = loss + 0.1 * F.mse_loss(embedding, centres[identity])
    model.zero_grad()  # expect: grad-not-cleared
    loss.backward()  # expect: grad-not-cleared
    opt.step()  # expect: grad-not-cleared
