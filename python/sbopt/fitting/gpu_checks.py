"""The checks that need a GPU. This file needs only PyTorch, so a bundle can carry it."""

import io
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import cuda, entries

# A network's PTX, its inputs, and what the CPU's kernels made of them. See `bundle.make_case`.
Case = dict[str, Any]


def run_entry(kernels: entries.Kernels, entry: str, given: dict[str, Tensor]) -> list[Tensor]:
    """Packs the weights and runs an entry point, which ignores the inputs that it has not."""
    packed, tangent = (kernels.pack(given[name]) for name in ("parameters", "parameter_tangent"))
    inputs = (given["head"], given["x"], given["types"], given["seed"], given["input_tangent"])
    results = kernels.run(entry, packed, *inputs, tangent, given["head_tangent"])
    return [result for result in results if result is not None]


def _require_same(got: Sequence[Tensor], wanted: Sequence[Tensor], what: str) -> None:
    for left, right in zip(got, wanted, strict=True):
        if not torch.equal(left.cpu().view(torch.uint8), right.view(torch.uint8)):
            raise AssertionError(f"{what}: off by up to {(left.cpu() - right).abs().max():.3g}")


def _misalign(tensor: Tensor) -> Tensor:
    return tensor.new_empty(tensor.numel() + 1)[1:].view_as(tensor).copy_(tensor)


class Checks:
    def __init__(self, case: Case, load: cuda.Loader, device: torch.device) -> None:
        self._case, self._load, self._device = case, load, device
        self._given = {name: tensor.to(device) for name, tensor in case["inputs"].items()}
        self._kernels = cuda.GpuKernels(load)
        self._packed = self._kernels.pack(self._given["parameters"])

    def _run(self, x: Tensor, types: Tensor) -> list[Tensor]:
        head = self._given["head"]
        return self._kernels.run("energy_and_gradient", self._packed, head, x, types)[:2]

    def _pick(self, rows: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Some rows' inputs, and their results."""
        inputs = [self._given[name][rows.to(self._device)] for name in ("x", "types")]
        return inputs, [part[rows] for part in self._case["results"]["energy_and_gradient"]]

    def bits(self) -> None:
        """Every entry point and tile has the CPU's bits, on minimally aligned views."""
        given = {name: _misalign(tensor) for name, tensor in self._given.items()}
        for tile in cuda.TILES:
            kernels = cuda.GpuKernels(self._load, tile)
            for entry, wanted in self._case["results"].items():
                _require_same(run_entry(kernels, entry, given), wanted, f"{entry}, tile {tile}")

    def repeats(self) -> None:
        """A batch repeated 1 to 16 times, with a tail, has the same bits in each copy."""
        for times in range(1, 17):
            inputs, wanted = self._pick(torch.arange(19 * times + times % 4) % 19)
            _require_same(self._run(*inputs), wanted, f"{times} repeats")

    def two_streams(self) -> None:
        """Launches with distinct inputs on two streams leave each other alone."""
        rows = torch.arange(4096) % len(self._given["x"])
        batches = [self._pick(rows), self._pick(rows.flip(0))]
        torch.cuda.synchronize()
        streams = [torch.cuda.Stream() for _ in batches]
        results = []
        for _ in range(8):
            for stream, (inputs, wanted) in zip(streams, batches, strict=True):
                with torch.cuda.stream(stream):
                    results.append((self._run(*inputs), wanted))
        torch.cuda.synchronize()
        for got, wanted in results:
            _require_same(got, wanted, "two streams")

    def launch_stream(self) -> None:
        """A CUDA graph records only what is launched on the current stream."""
        inputs, _ = self._pick(torch.arange(19))
        later, wanted = self._pick(torch.arange(19, 38))
        self._run(*inputs)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            got = self._run(*inputs)
        for held, new in zip(inputs, later, strict=True):
            held.copy_(new)
        graph.replay()
        _require_same(got, wanted, "a replayed graph")

    def speed(self) -> str:
        """Against the same network in eager PyTorch, whose products are cuBLAS's."""
        ratios = []
        for rows in (19, 192, 4096, 65536):
            (x, types), _ = self._pick(torch.arange(rows) % len(self._given["x"]))
            ours, peer = (_time(run, x, types) for run in (self._run, self.run_eagerly))
            ratios.append(f"{peer / ours:.2f}x at {rows} rows")
        return ", ".join(ratios)

    def run_eagerly(self, x: Tensor, types: Tensor) -> tuple[Tensor, Tensor]:
        """The network of `bundle.Network`."""
        h = x = x.detach().requires_grad_()
        rest, head = self._given["parameters"], self._given["head"]
        for width in self._case["widths"]:
            sizes = [width * h.shape[1], width, width]
            weight, bias, idt, rest = torch.split(rest, [*sizes, len(rest) - sum(sizes)])
            activate = F.silu if self._case["silu"] else torch.tanh
            y = activate(F.linear(h, weight.view(width, -1), bias)) * idt
            h = h + y if h.shape == y.shape else y
        width = h.shape[1]
        energy = (h @ head[:width].to(h.dtype)).double() + head[width] + head[width + 1 :][types]
        return energy, torch.autograd.grad(energy.sum(), x)[0]


NAMES = ("bits", "repeats", "two_streams", "launch_stream", "speed")


def _time(run: Callable[..., object], *inputs: Tensor) -> float:
    times = []
    for _ in range(20):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        run(*inputs)
        end.record()
        end.synchronize()
        times.append(float(start.elapsed_time(end)))
    return min(times)


def on_gpu(case: Case) -> Checks:
    index = torch.cuda.current_device()
    gpu = cuda.Device(index)

    def load(entry: str, tile: int) -> tuple[entries.Layout, cuda.Launcher]:
        layout, ptx = case["ptx"][entry, tile]
        return layout, gpu.load(ptx.encode())

    return Checks(case, load, torch.device("cuda", index))


def main(saved: bytes) -> int:
    cases = torch.load(io.BytesIO(saved), weights_only=True)
    if not torch.cuda.is_available():
        print(f"PyTorch sees no GPU, so none of {len(cases)} networks was run", file=sys.stderr)
        return 3
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    failures = 0
    for case in cases:
        checks = on_gpu(case)
        for name in NAMES:
            try:
                outcome = getattr(checks, name)() or "ok"
            except AssertionError as error:
                outcome = f"FAILED: {error}"
                failures += 1
            print(f"{case['name']}: {name}: {outcome}")
    return 1 if failures else 0
