"""Train a keypoint detector with heat-map and offset heads in mixed precision."""

import torch
from torch import nn


def decode(raw):
    heat = raw[:, :1]
    return {"heat": heat.float(), "offset": raw[:, 1:].float()}


LOSSES = {
    "heat": nn.BCEWithLogitsLoss(pos_weight=torch.tensor(4.0)),
    "offset": nn.L1Loss(),
}

torch.manual_seed(129)
model = nn.Sequential(nn.Conv2d(1, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 3, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(5):
    image = torch.randn(4, 1, 7, 7)
    wanted = {"heat": (image > 1).float(), "offset": torch.rand(4, 2, 7, 7)}
    with torch.autocast("cpu", dtype=torch.bfloat16):
        heads = decode(model(image))
    loss = sum(LOSSES[k](heads[k], wanted[k]) for k in heads)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
