"""Train image and text towers with a contrastive and a decorrelation loss."""

import torch
import torch.nn.functional as F
from torch import nn


def contrastive(a, b, log_scale):
    logits = log_scale.exp() * F.normalize(a, dim=1) @ F.normalize(b, dim=1).t()
    return -(logits.log_softmax(dim=0).diag() + logits.log_softmax(dim=1).diag()).mean() / 2


def redundancy(a, b):
    a, b = ((z - z.mean(dim=0)) / (z.std(dim=0) + 1e-5) for z in (a, b))
    return (a.t() @ b / len(a) - torch.eye(a.size(1))).square().mean()


torch.manual_seed(218)
towers = nn.ModuleDict({"image": nn.Linear(9, 5), "text": nn.EmbeddingBag(20, 5)})
log_scale = nn.Parameter(torch.tensor(1.5))
optimizer = torch.optim.AdamW([*towers.parameters(), log_scale], lr=1e-2)
for images, captions in zip(torch.randn(5, 6, 9), torch.randint(20, (5, 6, 4))):
    a, b = towers["image"](images), towers["text"](captions)
    optimizer.zero_grad()
    (contrastive(a, b, log_scale) + 0.2 * redundancy(a, b)).backward()
    optimizer.step()
    with torch.no_grad():
        log_scale.clamp_(0, 4.6)
