"""Runs both sides on one batch, and hands what they computed to the compiler."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch

from sbopt import native
from sbopt.flow.parameters import Named
from sbopt.flow.recording import Recording
from sbopt.flow.snapshot import Snapshot
from sbopt.native_flow import Comparison
from sbopt.recorder import private
from sbopt.recorder.stacks import Stack
from sbopt.recorder.traces import Origins
from sbopt.tensor_views import code_of, view_of

_NOISE_RUNS = 2
# By parameter, and under "" the term's value.
_Results = dict[str, torch.Tensor | None]


class TermError(ValueError):
    """A side returned something else than loss terms."""


@dataclass
class Side:
    # Computes the terms afresh. It is given the recording, if one is running.
    run: Callable[[Recording | None], Named]
    parameters: Named
    origins: Origins | None = None
    # Where training asks for the gradients.
    stack: Stack = field(default_factory=lambda: Stack([]))


@dataclass(frozen=True)
class Tolerances:
    rtol: float | None = None
    atol: float | None = None


@dataclass
class Batch:
    agrees: bool
    eager: native.Capture
    compiled: native.Capture


def _record(side: Side, recording: Recording) -> list[str]:
    with recording, torch.enable_grad():
        terms = recording.call(Stack([]), side.run, recording)
        for name, tensor in terms.items():
            recording.add_term(name, tensor, side.stack)
    return list(terms)


def _differentiate(side: Side, name: str, wanted: list[str]) -> _Results:
    """One forward pass for each term, since compiled code may reuse its saved tensors' memory."""
    with torch.enable_grad():
        term = side.run(None)[name]
    results: _Results = {"": term.detach(), **dict.fromkeys(wanted)}
    trainable = [key for key in wanted if side.parameters[key].requires_grad]
    if term.requires_grad and trainable:
        tensors = [side.parameters[key] for key in trainable]
        gradients = torch.autograd.grad(term, tensors, allow_unused=True)
        results.update(zip(trainable, gradients, strict=True))
    return results


def _add(comparison: Comparison, term: str, eager: _Results, other: _Results, noise: bool) -> None:
    for key, tensor in eager.items():
        views = [None if t is None else view_of(t) for t in (tensor, other[key])]
        if not noise or all(views):
            comparison.add(term, key, *views, is_noise=noise)


@contextlib.contextmanager
def _drawing_as_eager() -> Iterator[None]:
    """Inductor has random numbers of its own, unless it is told otherwise before it compiles."""
    torch.compiler.reset()
    try:
        with private.inductor_config().patch(fallback_random=True):
            yield
    finally:
        torch.compiler.reset()


def _describe(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {' '.join(lines[:2])}"


def measure(
    comparison: Comparison, eager: Side, compiled: Side, state: Snapshot, tolerances: Tolerances
) -> Batch:
    """What the eager side raises is the caller's; what the compiled side raises is a result."""
    left, right = (Recording(side.parameters, side.origins) for side in (eager, compiled))
    state.reset()
    terms = _record(eager, left)
    draws = state.has_drawn and private.COMPILER_MODULE in sys.modules
    dtype = left.coarsest_dtype
    comparison.begin_batch(code_of(dtype), *vars(tolerances).values())
    wanted = [name for name, tensor in eager.parameters.items() if tensor.requires_grad]

    def attempt(action: Callable[[], object]) -> str:
        state.reset()
        try:
            action()
        except TermError:
            raise
        except Exception as error:  # noqa: BLE001 (it becomes a finding)
            return _describe(error)
        return ""

    def record_compiled() -> None:
        if alone := set(terms) ^ set(_record(compiled, right)):
            raise TermError(f"the terms do not match: only one side returns {min(alone)!r}")

    error = attempt(record_compiled)
    with _drawing_as_eager() if draws else contextlib.nullcontext():
        for term in terms:
            actual: _Results = {}
            error = error or attempt(lambda: actual.update(_differentiate(compiled, term, wanted)))  # noqa: B023
            if error:
                break
            state.reset()
            expected = _differentiate(eager, term, wanted)
            _add(comparison, term, expected, actual, noise=False)
            for seed in range(_NOISE_RUNS if tolerances == Tolerances() else 0):
                if comparison.differs(term):
                    state.reset()
                    state.perturb(eager.parameters.values(), torch.finfo(dtype).eps, seed)
                    _add(comparison, term, expected, _differentiate(eager, term, wanted), True)
    captures = left.capture(), right.capture()
    return Batch(comparison.end_batch(*captures, error), *captures)
