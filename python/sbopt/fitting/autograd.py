"""The kernels under autograd.

The energy and its slope are two results of one node. The gradient of the input is then the
saved slope times the seed, and a loss on both energies and forces comes back to the node once,
for a single second-order pass.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sbopt.fitting.entries import Kernels

# Kernels run as operators, so that a tracer sees them. An operator can only take their number.
_numbered: dict[int, Kernels] = {}
_operators = torch.library.Library("sbopt", "FRAGMENT")
_operators.define("fitting_pack(int kernels, Tensor parameters) -> Tensor")
# `parameters` goes unread. It tells whoever follows gradients what the packed weights stand for.
_operators.define(
    "fitting_run(int kernels, str entry, Tensor?[] arrays, bool sums, Tensor? parameters)"
    " -> Tensor[]"
)


def _pack(number: int, parameters: Tensor) -> Tensor:
    return _numbered[number].pack(parameters.contiguous())


def _run(number: int, entry: str, arrays: list[Any], sums: bool, _: object) -> list[Tensor]:
    dense: Any = [None if array is None else array.contiguous() for array in arrays]
    results = _numbered[number].run(entry, *dense, sums=sums)  # type: ignore[misc]
    return [result for result in results if result is not None]


def _pack_shape(number: int, parameters: Tensor) -> Tensor:
    return parameters.new_empty(_numbered[number].layout["packed_size"])


def _run_shapes(number: int, entry: str, arrays: list[Any], sums: bool, _: object) -> list[Tensor]:
    results = _numbered[number].allocate(entry, arrays[2].contiguous(), sums)
    return [result for result in results if result is not None]


for _name, _real, _fake in (("pack", _pack, _pack_shape), ("run", _run, _run_shapes)):
    _operators.impl(f"fitting_{_name}", _real, "CompositeExplicitAutograd")
    _operators.impl(f"fitting_{_name}", _fake, "Meta")


def _refuse(*_: object) -> None:
    raise NotImplementedError(
        "a trace of a compiled fitting network cannot be differentiated; trace the backward too"
    )


# Left to itself, autograd would warn, and go on with no gradient.
torch.library.register_autograd("sbopt::fitting_run", _refuse, lib=_operators)


def pack(kernels: Kernels, parameters: Tensor) -> Tensor:
    _numbered[id(kernels)] = kernels
    with torch.no_grad():
        packed: Tensor = torch.ops.sbopt.fitting_pack(id(kernels), parameters)
    return packed


@dataclass(frozen=True)
class Call:
    """What autograd must not see: it would run a node for the sake of any of its inputs."""

    kernels: Kernels
    packed: Tensor
    head: Tensor
    x: Tensor
    types: Tensor | None
    # None where they are frozen.
    parameters: Tensor | None

    def run(self, entry: str, *more: Tensor | None, sums: bool = True) -> list[Tensor]:
        arrays = [self.packed, self.head, self.x, self.types, *more]
        run = torch.ops.sbopt.fitting_run
        results: list[Tensor] = run(id(self.kernels), entry, arrays, sums, self.parameters)
        return results

    def save(self, ctx: Any, *more: Tensor | None) -> None:
        """As saved tensors, which backward frees and whose later changes autograd notices."""
        ctx.kernels = self.kernels
        ctx.save_for_backward(self.packed, self.head, self.x, self.types, self.parameters, *more)

    @staticmethod
    def restore(ctx: Any) -> tuple[Any, ...]:
        saved = ctx.saved_tensors
        return Call(ctx.kernels, *saved[:5]), *saved[5:]


class _SecondOrder(torch.autograd.Function):
    """Runs a second-order pass. Its inputs are there so that a third order finds it."""

    @staticmethod
    def forward(ctx: Any, compute: Any, *inputs: Tensor | None) -> tuple[Tensor, ...]:
        return tuple(compute())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> None:
        raise NotImplementedError("a compiled fitting network has no third derivative")


class _WeightGradients(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, call: Call, seed: Tensor, x: Tensor, parameters: Tensor, head: Tensor
    ) -> tuple[Tensor, ...]:
        call.save(ctx, seed)
        return tuple(call.run("weight_gradients", seed))

    @staticmethod
    def backward(ctx: Any, tangent: Tensor, head_tangent: Tensor) -> tuple[Tensor | None, ...]:
        call, seed = Call.restore(ctx)

        def compute() -> Any:
            packed = pack(call.kernels, tangent)
            return call.run("weight_second_order", seed, None, packed, head_tangent)

        inputs = (seed, call.x, call.parameters, call.head, tangent, head_tangent)
        return None, *_SecondOrder.apply(compute, *inputs)


class _Weights(torch.autograd.Function):
    """Hands the energy's seed to the weights. As a node of its own, it is left out of a backward
    pass that wants only forces."""

    @staticmethod
    def forward(ctx: Any, call: Call, parameters: Tensor, head: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        call.save(ctx)
        return head.new_zeros(call.x.shape[0])

    @staticmethod
    def backward(ctx: Any, seed: Tensor | None) -> tuple[Tensor | None, ...]:
        if seed is None:
            return None, None, None
        (call,) = Call.restore(ctx)
        return None, *_WeightGradients.apply(call, seed, call.x, call.parameters, call.head)


class _Energy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        call: Call,
        entry: str,
        x: Tensor,
        link: Tensor | None,
        parameters: Tensor | None,
        head: Tensor,
    ) -> tuple[Tensor, Tensor | None]:
        ctx.set_materialize_grads(False)
        energy, *rest = call.run(entry)
        slope = rest[0] if rest else None
        call.save(ctx, slope)
        return energy, slope

    @staticmethod
    def backward(
        ctx: Any, seed: Tensor | None, tangent: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        call, slope = Call.restore(ctx)
        _, _, wants_input, wants_weights, _, _ = ctx.needs_input_grad
        if tangent is None:
            scaled = None
            if wants_input and seed is not None:
                scaled = seed.to(slope.dtype).unsqueeze(1) * slope
            return None, None, scaled, seed if wants_weights else None, None, None

        if seed is None:
            seed = call.head.new_zeros(call.x.shape[0])
        input_gradient, *weights = _SecondOrder.apply(
            lambda: call.run("second_order", seed, tangent, sums=wants_weights),
            *(seed, tangent, call.x, call.parameters, call.head),
        )
        return None, None, input_gradient, None, *(weights or (None, None))


def evaluate(call: Call, gradient: bool) -> tuple[Tensor, Any]:
    """The energy, and its slope if that is asked for or backward may need it."""
    _numbered[id(call.kernels)] = call.kernels
    tracking = torch.is_grad_enabled()
    gradient = gradient or (tracking and call.x.requires_grad)
    link, parameters = None, call.parameters
    if (
        tracking
        and parameters is not None
        and (parameters.requires_grad or call.head.requires_grad)
    ):
        link = _Weights.apply(call, parameters, call.head)
    entry = "energy_and_gradient" if gradient else "forward"
    energy, slope = _Energy.apply(call, entry, call.x, link, parameters, call.head)
    return energy, slope
