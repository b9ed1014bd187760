"""Remembers the calls that led to a loss, so that they can be made again in other ways.

A script's step cannot be run twice, but its tensor calls can. Compiled code is one call on the
tape. Whatever needs no gradient and comes from no such call, a batch for example, is a constant.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from sbopt.flow.recording import Recording
from sbopt.recorder import private
from sbopt.recorder.stacks import Stack, Stacks

_DEVICES = ("cpu", "cuda")
# `loss += term` is repeated as `loss = loss + term`, so that each summand keeps its value.
_ACCUMULATIONS = {
    **{f"{name}_": name for name in ("add", "sub", "mul", "div")},
    "__iadd__": "add",
    "__isub__": "sub",
    "__imul__": "mul",
    "__itruediv__": "div",
}


@dataclass(frozen=True)
class _Slot:
    number: int


@dataclass
class _Entry:
    function: Callable[..., Any]
    arguments: Any
    stack: Stack
    grad_enabled: bool
    autocasts: dict[str, torch.dtype]
    results: Sequence[int] = ()


def _writes_first(name: str) -> bool:
    if name.endswith("__"):
        return name == "__setitem__" or name[:3] == "__i" and name not in ("__int__", "__iter__")
    return name.endswith("_")


def _clone(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone()


def _afresh(name: str, total: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    return getattr(total, name)(*args, **kwargs).to(total.dtype)


class Tape(TorchFunctionMode):
    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self.is_paused = self.is_stopped = self.in_compiled_call = False
        self.clear()

    def clear(self) -> None:
        self._entries: list[_Entry] = []
        # By id. Holding the tensor keeps its id from being reused.
        self._slots: dict[int, tuple[int, torch.Tensor]] = {}
        self._count = 0
        self.has_compiled_call = False
        # The first call that was given a result of something which the tape cannot see.
        self.gap: Stack | None = None

    def slot_of(self, tensor: object) -> int | None:
        return self._slots.get(id(tensor), (None,))[0]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        before, self.is_paused = self.is_paused, True
        lifted = private.lift_function_mode(self)
        try:
            yield
        finally:
            self.is_paused = before
            if lifted:
                private.push_function_mode(self)

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if (
            self.is_paused
            or self.is_stopped
            or func in (torch.Tensor.backward, torch.autograd.backward)
        ):
            return func(*args, **kwargs or {})
        return self.call(func, args, kwargs or {})

    def _describe(self, function: Callable[..., Any], arguments: Any) -> _Entry:
        def refer(tensor: torch.Tensor) -> Any:
            slot = self.slot_of(tensor)
            return tensor if slot is None else _Slot(slot)

        enabled = filter(torch.is_autocast_enabled, _DEVICES)
        return _Entry(
            function,
            private.map_tensors(refer, arguments),
            self._stacks.capture(),
            torch.is_grad_enabled(),
            {device: torch.get_autocast_dtype(device) for device in enabled},
        )

    def _bind(self, entry: _Entry, tensors: Sequence[torch.Tensor]) -> None:
        entry.results = range(self._count + 1, self._count + 1 + len(tensors))
        self._count += len(tensors)
        for slot, tensor in zip(entry.results, tensors, strict=True):
            # `parameter.to(its own dtype)` is still the parameter.
            if not isinstance(tensor, torch.nn.Parameter):
                self._slots[id(tensor)] = slot, tensor

    def call(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        *,
        is_compiled: bool = False,
    ) -> Any:
        with self.paused():
            given = private.list_tensors((args, kwargs))
            tracked = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given)
            taped = any(id(tensor) in self._slots for tensor in given)
            if not (taped or tracked or (is_compiled and torch.is_grad_enabled())):
                return function(*args, **kwargs)
            name = "" if is_compiled else getattr(function, "__name__", "")
            writes = _writes_first(name)
            if any(t.grad_fn is not None and id(t) not in self._slots for t in given):
                # Its results stay off the tape too, which matters only if the loss is one.
                self.gap = self.gap or self._stacks.capture()
                self.has_compiled_call |= is_compiled
                self._slots.pop(id(given[0]) if writes else 0, None)
                return function(*args, **kwargs)
            if writes and id(given[0]) not in self._slots:
                if given[0].requires_grad:
                    return function(*args, **kwargs)
                # As in `total += term`, where every run has to start from the same total.
                self._entries.append(self._describe(_clone, ((given[0].clone(),), {})))
                self._bind(self._entries[-1], given[:1])
            entry = self._describe(function, (args, kwargs))
            if name in _ACCUMULATIONS and given[0].numel() == 1:
                entry.function = functools.partial(_afresh, _ACCUMULATIONS[name])
            # Compiled code may call `backward` itself, and so has to be on the tape by then.
            entries = self._entries
            entries.append(entry)
            self.has_compiled_call |= is_compiled
            results, self.in_compiled_call = [], is_compiled
            try:
                result = function(*args, **kwargs)
                results = private.list_tensors(result)
            finally:
                self.in_compiled_call = False
                if entries is self._entries and not (results or writes):
                    entries.pop()
            if entries is self._entries:
                self._bind(entry, results)
            return result

    def replay(self, recording: Recording | None, values: dict[int, torch.Tensor]) -> None:
        """Makes the calls again, and fills in `values` by slot."""
        for entry in self._entries:
            args, kwargs = private.map_leaves(_Slot, lambda s: values[s.number], entry.arguments)
            with contextlib.ExitStack() as modes:
                if not entry.grad_enabled:
                    call = recording.call if recording else lambda _, function: function()
                    call(entry.stack, lambda: modes.enter_context(torch.no_grad()))
                for device, dtype in entry.autocasts.items():
                    modes.enter_context(torch.autocast(device, dtype))
                if recording:
                    result = recording.call(entry.stack, entry.function, *args, **kwargs)
                else:
                    result = entry.function(*args, **kwargs)
            values.update(zip(entry.results, private.list_tensors(result), strict=False))
