"""Keeps track of modules, and gives them and their tensors the names that the user knows."""

import itertools
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch import nn

from sbopt.launch import OUTERMOST_CODE, PACKAGE
from sbopt.recorder import private
from sbopt.recorder.graph import Leaf, Value
from sbopt.recorder.stacks import Stack
from sbopt.recorder.state import Hooks, State

CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)
_MAX_ITEMS = 256


@dataclass(eq=False)
class ModuleRecord:
    """Outlives its module, which may be gone by the end of the script."""

    cls: type
    module: Callable[[], nn.Module | None]
    built: Stack | None = None
    attached: Stack | None = None
    called: bool = False
    parent: "ModuleRecord | None" = None
    # Its name in its parent; without one, the variable that holds it.
    name: str | None = None
    tensors: dict[str, Value] = field(default_factory=dict)

    def lineage(self) -> Iterator["ModuleRecord"]:
        record: ModuleRecord | None = self
        while record:
            yield record
            record = record.parent


def _holdings(name: str, thing: object) -> Iterator[tuple[str, object]]:
    """The thing, and what it holds if it is a plain container."""
    yield name, thing
    if type(thing) in (list, tuple, dict):
        items: Any = thing.items() if isinstance(thing, dict) else enumerate(thing)  # type: ignore[arg-type]
        for key, item in itertools.islice(items, _MAX_ITEMS):
            yield f"{name}.{key}", item


def _variables() -> Iterator[tuple[str, object]]:
    """What the running frames hold, the outermost first, whose names are the user's own."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not OUTERMOST_CODE:
        if not frame.f_code.co_filename.startswith(PACKAGE):
            frames.append(frame)
        frame = frame.f_back
    for frame in reversed(frames):
        variables = dict(frame.f_locals)
        variables.update(getattr(variables.pop("self", None), "__dict__", {}))
        for name, thing in variables.items():
            if name.isidentifier() and not name.startswith("_"):
                yield from _holdings(name, thing)


class Models:
    def __init__(self, state: State) -> None:
        self._state = state
        self._by_id: dict[int, ModuleRecord] = {}
        self.records: list[ModuleRecord] = []
        self.on_call: Callable[[], None] = lambda: None

    def install(self, hooks: Hooks) -> None:
        hooks.wrap(nn.Module, "__init__", self._construct)
        hooks.wrap(nn.Parameter, "__new__", self._construct_parameter)
        hooks.wrap(*private.MODULE_CALL, self._call)
        hooks.callback(
            nn.modules.module.register_module_module_registration_hook(self._attach).remove
        )

    def watch(self, module: nn.Module) -> ModuleRecord:
        record = self._by_id.get(id(module))
        if record is None or record.module() is not module:
            record = self._by_id[id(module)] = ModuleRecord(type(module), weakref.ref(module))
            self.records.append(record)
        return record

    def _construct(self, init: Callable[..., None], module: Any, *args: Any, **kw: Any) -> None:
        init(module, *args, **kw)
        if self._state.is_watching:
            self.watch(module).built = self._state.stacks.capture_outside(module)

    def _construct_parameter(self, new: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        parameter = new(*args, **kwargs)
        if self._state.is_watching:
            data = args[1] if len(args) > 1 else kwargs.get("data")
            self._state.run(self._state.tensors.capture_leaf, parameter, data)
        return parameter

    def _attach(self, parent: nn.Module, name: str, child: nn.Module | None) -> None:
        if self._state.is_watching and child is not None and not isinstance(parent, CONTAINERS):
            record = self.watch(child)
            record.attached = record.attached or self._state.stacks.capture()

    def _call(self, call: Callable[..., Any], module: nn.Module, /, *args: Any, **kw: Any) -> Any:
        state = self._state
        self.on_call()
        if not state.is_watching:
            return call(module, *args, **kw)
        record = self.watch(module)
        record.called = True
        outer, state.module = state.module, (record, not getattr(module, "training", True))
        try:
            return call(module, *args, **kw)
        finally:
            state.module = outer

    def _live(self) -> list[tuple[ModuleRecord, nn.Module]]:
        pairs = ((record, record.module()) for record in self.records)
        return [(record, module) for record, module in pairs if module is not None]

    def parameters(self) -> Iterator[torch.Tensor]:
        for _, module in self._live():
            yield from (p for p in private.own_parameters(module).values() if p is not None)

    def survey(self) -> None:
        """Brings the records up to date with the modules and variables as they are now."""
        variables = list(_variables())
        for _, thing in variables:
            if issubclass(type(thing), nn.Module):
                self.watch(thing)  # type: ignore[arg-type]
        self._link()
        unregistered = [
            holding
            for _, module in self._live()
            for name, thing in vars(module).items()
            if not name.startswith("_")
            for holding in _holdings(name, thing)
        ]
        for name, thing in (*unregistered, *variables):
            holder: ModuleRecord | Leaf | None = None
            if issubclass(type(thing), nn.Module):
                holder = self.watch(thing)  # type: ignore[arg-type]
            elif issubclass(type(thing), torch.Tensor):
                value = self._state.tensors.peek(thing)  # type: ignore[arg-type]
                holder = value.leaf if value else None
            if holder and holder.name is None:
                holder.name = name

    def _link(self) -> None:
        state, linked = self._state, set()
        for record, _ in self._live():
            if record.parent and record.parent.module() is not None:
                record.parent = record.name = None
        # The list grows as children turn up that were built before the recording began.
        for record in self.records:
            module = record.module()
            if module is None:
                continue
            for name, child in private.own_modules(module).items():
                if isinstance(child, nn.Module):
                    below = self.watch(child)
                    if below not in linked and below not in record.lineage():
                        linked.add(below)
                        below.parent, below.name = record, name
            record.tensors = {
                name: state.tensors.leaf_of(parameter, record.built or Stack([])).value
                for name, parameter in private.own_parameters(module).items()
                if parameter is not None and not nn.parameter.is_lazy(parameter)
            }
            for name, buffer in private.own_buffers(module).items():
                if buffer is not None and (value := state.tensors.peek(buffer)):
                    record.tensors[name] = value
