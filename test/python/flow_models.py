"""A small model of energy and force, and the truth about its gradients by plain autograd."""

import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx


class Potential(nn.Module):
    """`middle(self, hidden)` is where a test puts its fault."""

    def __init__(self, middle=lambda self, hidden: hidden, dtype=torch.float64):
        super().__init__()
        torch.manual_seed(0)
        self.middle = middle
        self.embed = nn.Linear(3, 6, dtype=dtype)
        self.side = nn.Linear(6, 6, dtype=dtype)
        self.fit = nn.Linear(6, 5, dtype=dtype)
        self.head = nn.Linear(5, 1, dtype=dtype)
        self.register_buffer("shift", torch.ones(6, dtype=dtype))
        self.graphs = []

    def predict(self, coord):
        coord = coord.detach().requires_grad_()
        hidden = self.middle(self, self.embed(coord).sin())
        energy = self.head(self.fit(hidden).sin()).sum()
        return energy, torch.autograd.grad(energy, coord, create_graph=True)[0]

    def trace(self, coord, **options):
        options.setdefault("decomposition_table", {})
        self.graphs = [make_fx(lambda c: self.predict(c), **options)(coord)]
        return self

    def forward(self, coord):
        energy, slope = self.graphs[0](coord) if self.graphs else self.predict(coord)
        return {"energy": (energy - 1).square(), "force": (slope + 0.5).square().mean()}


def frame(atoms=7, dtype=torch.float64):
    return (torch.randn(atoms, 3, dtype=dtype, generator=torch.Generator().manual_seed(atoms)),)


def _measure(module, inputs, term):
    named = dict(module.named_parameters())
    value = module(*inputs)[term]
    if not value.requires_grad:
        return value, {}
    gradients = zip(
        named, torch.autograd.grad(value, named.values(), allow_unused=True), strict=True
    )
    return value, {name: g for name, g in gradients if g is not None and g.any()}


def truth(eager, compiled, inputs):
    terms = {}
    for term in eager(*inputs):
        (value, left), (other, right) = (_measure(m, inputs, term) for m in (eager, compiled))
        both = left.keys() & right.keys()
        terms[term] = {
            "total": len(list(eager.parameters())),
            "eager": len(left),
            "compiled": len(right),
            "lost": sorted(left.keys() - both),
            "gained": sorted(right.keys() - both),
            "wrong": sorted(n for n in both if not torch.allclose(left[n], right[n], 1e-8, 1e-12)),
            "value_matches": torch.allclose(value, other, 1e-8, 1e-12),
        }
    return terms
