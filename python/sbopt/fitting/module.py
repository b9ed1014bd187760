"""`sbopt.compile_fitting`."""

import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import has_torch_function_unary

from sbopt.fitting import autograd, library, targets
from sbopt.fitting.network import Network, blank
from sbopt.options import use_dynamic_shapes


class CompiledFitting(nn.Module):
    """Stands in for a module, with the same children, parameters and buffers under their names."""

    def __init__(
        self, module: nn.Module, examples: Sequence[Any], frozen: bool, dynamic_shapes: bool
    ) -> None:
        super().__init__()
        # Past `__setattr__`, which would make the module a child and prefix every name.
        vars(self)["_source"] = module
        for table in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            vars(self)[table] = getattr(module, table)
        self._source: nn.Module
        self.training = module.training
        self._examples = [blank(each) for each in examples]
        self._is_frozen, self._dynamic_shapes = frozen, dynamic_shapes
        self._build()

    def _build(self) -> None:
        network = Network(self._source, self._examples, self._dynamic_shapes)
        kernels = targets.get_kernels(network.program, network.device, self._dynamic_shapes)
        frozen = None
        if self._is_frozen:
            with torch.inference_mode(False), torch.no_grad():
                parameters, head = network.gather()
                frozen = kernels.pack(parameters), head
            if network.device.type == "cuda":
                # Later calls may come on any stream.
                torch.cuda.synchronize(network.device)
        # In one piece, for a thread that is calling meanwhile.
        self._state = network, kernels, frozen, self._source.training

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self._source, self._examples, self._is_frozen, self._dynamic_shapes)
        return CompiledFitting, arguments

    def train(self, mode: bool = True) -> "CompiledFitting":
        self._source.train(mode)
        self.training = mode
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "CompiledFitting":
        """For `.to()`, `.double()` and the like, which call for other kernels."""
        self._source._apply(fn, recurse)
        self._examples = [
            blank(fn(each.new_zeros(())), each.shape) if isinstance(each, Tensor) else each
            for each in self._examples
        ]
        self._build()
        return self

    def _evaluate(
        self, inputs: Sequence[Any], named: dict[str, Any], gradient: bool
    ) -> tuple[Tensor, Tensor]:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._evaluate)(inputs, named, gradient)  # type: ignore[no-any-return]
        if named:
            inputs = inspect.signature(self._source.forward).bind(*inputs, **named).args
        # In the other mode, the module may be another network: one with dropout, say.
        if not self._is_frozen and self._state[3] != self._source.training:
            self._build()
        network, kernels, frozen, _ = self._state
        x, rows, types = network.take(inputs)

        parameters = None
        if frozen:
            packed, head = frozen
        else:
            # Nothing tells of a write through `.data`, so the weights are packed every time.
            parameters, head = network.gather()
            packed = autograd.pack(kernels, parameters)
        tracked = torch.is_grad_enabled() and (rows.requires_grad or not frozen)
        if tracked or has_torch_function_unary(rows):
            call = autograd.Call(kernels, packed, head, rows, types, parameters)
            energy, slope = autograd.evaluate(call, gradient)
        else:
            entry = "energy_and_gradient" if gradient else "forward"
            energy, slope, _, _ = kernels.run(entry, packed, head, rows, types)

        if network.energy_dtype is not torch.float64:
            energy = energy.to(network.energy_dtype)
        if len(shape := network.energy_shape.given(tuple(x.shape)[:-1])) != 1:
            energy = energy.view(shape)
        if gradient and x is not rows:
            slope = slope.view(x.shape).to(x.dtype)
        return energy, slope

    def forward(self, *inputs: Any, **named: Any) -> Any:
        energy, _ = self._evaluate(inputs, named, False)
        return self._state[0].wrap(energy)

    def energy_and_gradient(self, *inputs: Any, **named: Any) -> tuple[Tensor, Tensor]:
        """Each row's energy, and its gradient with respect to that row. Both are differentiable."""
        return self._evaluate(inputs, named, True)

    def export(
        self,
        folder: str | os.PathLike[str],
        name: str = "fitting",
        *,
        target: str = "cpu",
        triple: str = "",
        processor: str = "",
        **options: Any,
    ) -> list[Path]:
        """Writes NAME.h, NAME.o or NAME.ptx, and NAME.weights, for a program without PyTorch.

        Further options are those of `--sb-lower-fitting`, such as `vector_bits=512`.
        """
        network = self._state[0]
        options = {"dynamic_shapes": self._dynamic_shapes, **options}
        code = {".o": "object"} if target == "cpu" else {".ptx": "ptx"}
        files = {
            suffix: library.build(
                network.program, form, triple, processor, name=name, target=target, **options
            ).data
            for suffix, form in {".h": "header", **code}.items()
        }
        with torch.no_grad():
            files[".weights"] = b"".join(
                bytes(part.cpu().view(torch.uint8).tolist()) for part in network.gather()
            )
        Path(folder).mkdir(parents=True, exist_ok=True)
        paths = [Path(folder, name + suffix) for suffix in files]
        for path, data in zip(paths, files.values(), strict=True):
            path.write_bytes(data)
        return paths


def compile_fitting(
    module: nn.Module,
    example_inputs: Tensor | Sequence[Any],
    *,
    frozen: bool = False,
    dynamic_shapes: bool | None = None,
) -> CompiledFitting:
    """Replaces a fitting network by kernels in which a row's bits depend on that row alone.

    The result has the module's call and shares its parameters. With `frozen`, it reads them once,
    now, and gives them no gradients. With `dynamic_shapes` off, it takes only the example's shape.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"expected an nn.Module, not {type(module).__name__}")
    if isinstance(example_inputs, Tensor):
        example_inputs = (example_inputs,)
    if not isinstance(example_inputs, tuple | list):
        raise TypeError(f"example_inputs must be a tuple, not {type(example_inputs).__name__}")
    if isinstance(module, CompiledFitting):
        module = module._source
    return CompiledFitting(module, example_inputs, frozen, use_dynamic_shapes(dynamic_shapes))
