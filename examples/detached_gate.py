"""A gated classifier whose loss falls, although its gate never learns."""

import torch
from torch import nn


class GatedClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Linear(8, 16)
        self.gate = nn.Linear(16, 16)
        self.head = nn.Linear(16, 3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        h = self.body(x).relu()
        g = self.gate(h).detach()
        return self.head(h * g.sigmoid())


torch.manual_seed(0)
model = GatedClassifier()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(1000):
    x = torch.randn(32, 8)
    loss = nn.functional.cross_entropy(model(x), x[:, :3].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
