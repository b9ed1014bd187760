"""Gives every run the same weights, buffers and random state, and puts them back afterwards."""

import random
import sys
from collections.abc import Callable, Iterable

import torch
from torch import nn

from sbopt.recorder import private


def _store(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """Unseen by autograd, since the script may be about to use what it saved."""
    values = values.to(tensor)
    if tensor.shape == values.shape and not torch.equal(tensor, values):
        tensor.data.copy_(values)


def _generator_states() -> list[torch.Tensor]:
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [torch.get_rng_state(), *on_gpus]


class Snapshot:
    def __init__(self) -> None:
        self._saved: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        # What a tensor holds during the runs, where that is not what it held before.
        self._borrowed: dict[int, torch.Tensor] = {}
        self._buffers: dict[nn.Module, dict[str, torch.Tensor]] = {}
        self._generators = _generator_states()
        python, numpy = random.getstate(), sys.modules.get("numpy")
        self._rewinds: list[Callable[[], None]] = [lambda: random.setstate(python)]
        if numpy:
            state = numpy.random.get_state()
            self._rewinds.append(lambda: numpy.random.set_state(state))

    def add(self, tensors: Iterable[torch.Tensor | None]) -> None:
        for tensor in (t for t in tensors if t is not None and id(t) not in self._saved):
            if nn.parameter.is_lazy(tensor):
                raise ValueError("a lazy module has no weights yet; run it once first")
            if tensor.layout is torch.strided:
                self._saved[id(tensor)] = tensor, tensor.detach().clone()

    def add_module(self, root: nn.Module) -> None:
        for module in root.modules() if root not in self._buffers else ():
            self._buffers.setdefault(module, dict(private.own_buffers(module)))
            self.add(private.own_parameters(module).values())
            self.add(private.own_buffers(module).values())

    def lend(self, source: torch.Tensor, borrower: torch.Tensor) -> None:
        if id(source) in self._saved:
            self._borrowed[id(borrower)] = self._saved[id(source)][1]

    @property
    def has_drawn(self) -> bool:
        """Whether PyTorch has drawn random numbers since the last reset."""
        return not all(map(torch.equal, self._generators, _generator_states()))

    def reset(self) -> None:
        for module, buffers in self._buffers.items():
            now = private.own_buffers(module)
            for name, buffer in buffers.items():
                # A buffer of another size is a cache that grew, and the module knows its new size.
                if buffer is not None and getattr(now.get(name), "shape", None) == buffer.shape:
                    now[name] = buffer
        for key, (tensor, values) in self._saved.items():
            _store(tensor, self._borrowed.get(key, values))
        torch.set_rng_state(self._generators[0])
        torch.cuda.set_rng_state_all(self._generators[1:])
        for rewind in self._rewinds:
            rewind()
        torch.clear_autocast_cache()

    def perturb(self, weights: Iterable[torch.Tensor], size: float, seed: int) -> None:
        """Moves each weight up or down by that share, until the next reset."""
        generator = torch.Generator().manual_seed(seed)
        for weight in weights:
            if id(weight) in self._saved and weight.is_floating_point():
                signs = torch.randint(2, weight.shape, generator=generator) * 2 - 1
                weight.data.addcmul_(weight.data, signs.to(weight), value=size)

    def __enter__(self) -> None:
        """Leaving puts everything back."""

    def __exit__(self, *exception: object) -> None:
        self._borrowed.clear()
        self.reset()
