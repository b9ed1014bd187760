"""Compiles a fitting network ahead of time, for simulate.cpp.

python export.py out
c++ -I out simulate.cpp out/fitting.o -o out/simulate
out/simulate out/fitting.weights
"""

import sys

import torch
from torch import nn

import sbopt


class Fitting(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second, self.head = nn.Linear(20, 50), nn.Linear(50, 50), nn.Linear(50, 1)
        self.idt = nn.Parameter(torch.full((50,), 0.1))
        self.type_bias = nn.Buffer(torch.tensor([-93.6, -187.1], dtype=torch.float64))

    def forward(self, descriptors: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        h = torch.tanh(self.first(descriptors))
        h = h + torch.tanh(self.second(h)) * self.idt
        return self.head(h)[:, 0].double() + self.type_bias[types]


def main(folder: str, **options: object) -> None:
    torch.manual_seed(0)
    # The same atoms as in simulate.cpp.
    descriptors = (torch.arange(7 * 20) % 17 / 8 - 1).view(7, 20)
    types = torch.arange(7) % 2
    fast = sbopt.compile_fitting(Fitting(), (descriptors, types), frozen=True)
    fast.export(folder, entries="energy_and_gradient", **options)
    for energy, gradient in zip(*fast.energy_and_gradient(descriptors, types), strict=True):
        print(f"{energy:.17g} {gradient[0]:.9g}")


if __name__ == "__main__":
    main(sys.argv[1])
