"""Follows each NaN and infinity from the op that made it to where it is seen."""

import itertools
import math
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from sbopt.probes.journal import Journal, Place
from sbopt.probes.names import Names
from sbopt.probes.values import NEGATIVE_INF, non_finite, storage_of, tensors_within

_serials = itertools.count()


@dataclass(eq=False)
class Origin:
    """An `Origin` of include/sb/Probe/NonFinite.h."""

    how: str
    stage: str
    op: str
    place: Place
    kinds: int
    step: int
    micro_step: int
    subject: str = ""
    requires_grad: bool = False
    grad_enabled: bool = field(default_factory=torch.is_grad_enabled)
    cause: "Origin | None" = None
    serial: int = field(default_factory=_serials.__next__)


def _has_constant(arguments: Iterable[object]) -> bool:
    return any(
        _has_constant(argument)
        if isinstance(argument, list | tuple)
        else isinstance(argument, float) and not math.isfinite(argument)
        for argument in arguments
    )


class Origins:
    """All of this runs only for tensors that are not finite."""

    def __init__(self, journal: Journal, names: Names) -> None:
        self._journal, self._names = journal, names
        # By storage, which views share.
        self._marks: weakref.WeakKeyDictionary[torch.UntypedStorage, Origin]
        self._marks = weakref.WeakKeyDictionary()
        self._reported: set[tuple[object, ...]] = set()
        self.settled = False

    def new(self, how: str, stage: str, op: str, place: Place, kinds: int, **more: Any) -> Origin:
        journal = self._journal
        return Origin(how, stage, op, place, kinds, journal.step, journal.micro_step, **more)

    def of(self, tensor: torch.Tensor) -> Origin | None:
        storage = storage_of(tensor) if self._marks else None
        return None if storage is None else self._marks.get(storage)

    def mark(self, tensor: torch.Tensor, origin: Origin) -> None:
        if (storage := storage_of(tensor)) is not None:
            self._marks[storage] = origin

    def clear(self, tensor: torch.Tensor) -> None:
        """An op has overwritten the tensor with finite values."""
        storage = storage_of(tensor) if self._marks else None
        if storage is not None and storage.nbytes() == tensor.nbytes:
            self._marks.pop(storage, None)

    def _given(self, tensor: torch.Tensor, kinds: int, op: str, place: Place) -> Origin:
        named = self._names.of_tensor(tensor)
        origin = self.new("given", "forward", op, place, kinds, subject=named[0] if named else "")
        self.mark(tensor, origin)
        return origin

    def trace(
        self, result: torch.Tensor, kinds: int, op: str, place: Place, arguments: Sequence[object]
    ) -> Origin:
        """Finds where a forward op's result has its NaN or infinity from."""
        inherited, storage = [], storage_of(result)
        for tensor in tensors_within(arguments):
            if storage is not None and storage_of(tensor) is storage:
                # What an op overwrote can no longer be looked at.
                inherited += [origin] if (origin := self.of(tensor)) else []
            elif found := non_finite(tensor):
                inherited.append(self.of(tensor) or self._given(tensor, found, op, place))
        inherited += [origin] if (origin := self.of(result)) else []
        # Most -inf is a mask's, so anything else explains more.
        first = min(
            inherited,
            key=lambda o: (o.kinds == NEGATIVE_INF, o.how != "computed", o.serial),
            default=None,
        )
        if first is None or (first.kinds == NEGATIVE_INF and kinds != NEGATIVE_INF):
            how = "written" if _has_constant(arguments) else "computed"
            # In a backward pass, gradients are on only for a forward pass that runs again.
            in_backward = self._journal.backward_depth and not torch.is_grad_enabled()
            stage = "hook" if in_backward else "forward"
            first = self.new(
                how, stage, op, place, kinds, requires_grad=result.requires_grad, cause=first
            )
        self.mark(result, first)
        return first

    def _describe(self, origin: Origin) -> dict[str, Any]:
        plain = ("how", "stage", "op", "kinds", "step", "micro_step", "subject")
        facts = {name: getattr(origin, name) for name in (*plain, "requires_grad", "grad_enabled")}
        return {
            **facts,
            "module": origin.place.module,
            "site": self._journal.site(origin.place.stack),
        }

    def report(
        self, place: str, name: str, kinds: int, origin: Origin, *, is_gradient: bool = False
    ) -> None:
        scale = self._journal.loss_scale
        # A mask comes by in every step, and once is enough.
        key = (
            place,
            kinds,
            is_gradient,
            scale,
            origin.place.stack,
            origin.how,
            origin.requires_grad,
        )
        if key not in self._reported:
            self._reported.add(key)
            self.settled |= self._journal.add_sighting(
                {
                    "place": place,
                    "name": name,
                    "kinds": kinds,
                    "is_gradient": is_gradient,
                    "loss_scale": scale,
                    "origin": self._describe(origin),
                    "cause": self._describe(origin.cause) if origin.cause else None,
                }
            )

    def look_at(self, tensor: torch.Tensor, place: str, name: str, op: str, at: Place) -> None:
        """Reports a forward result. One that no known op made is `op`'s own work."""
        if not self.settled and (kinds := non_finite(tensor)):
            origin = self.of(tensor) or self.trace(tensor, kinds, op, at, ())
            self.report(place, name, kinds, origin)
