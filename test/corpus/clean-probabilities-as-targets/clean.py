"""Train a student to copy a teacher's classes and refine its attribute estimates."""

import torch
import torch.nn.functional as F
from torch import nn


def refine(prior, correction):
    return torch.logit(prior, eps=1e-5) + correction


torch.manual_seed(155)
teacher = nn.Linear(6, 7).requires_grad_(False)
model = nn.ModuleDict({"kind": nn.Linear(6, 4), "coarse": nn.Linear(6, 3), "fine": nn.Linear(6, 3)})
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for _ in range(5):
    x = torch.randn(8, 6)
    kinds, attributes = teacher(x).split([4, 3], dim=1)
    prior = model["coarse"](x).sigmoid()
    refined = refine(prior, model["fine"](x))
    loss = (
        F.cross_entropy(model["kind"](x), kinds.softmax(dim=1))
        + F.binary_cross_entropy(prior, attributes.sigmoid())
        + F.binary_cross_entropy_with_logits(refined, attributes.sigmoid())
    )
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
