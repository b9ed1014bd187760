"""Puts the parts of the recorder together, hooks them into PyTorch and takes them out again."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from sbopt.imports import AfterImport
from sbopt.launch import PACKAGE
from sbopt.recorder import functions, private
from sbopt.recorder.calls import Calls
from sbopt.recorder.emit import Emitter
from sbopt.recorder.gradients import Gradients, parameters_of
from sbopt.recorder.graph import Leaf
from sbopt.recorder.host import Host
from sbopt.recorder.models import Models
from sbopt.recorder.naming import Names
from sbopt.recorder.observe import observe_gradient, observe_start
from sbopt.recorder.ops import Ops
from sbopt.recorder.schedules import find_awaited, find_scheduled
from sbopt.recorder.sequences import Sequences
from sbopt.recorder.source import Sources
from sbopt.recorder.stacks import Stack
from sbopt.recorder.state import Hooks, State
from sbopt.recorder.steps import Steps
from sbopt.recorder.terms import TermNames
from sbopt.recorder.traces import Origins, Traces

_installed: list["Recorder"] = []


def _leave_child_alone() -> None:
    """A forked worker inherits the modes, but its ops are no part of training."""
    for recorder in _installed:
        recorder.abandon()


os.register_at_fork(after_in_child=_leave_child_alone)


class Recorder:
    def __init__(
        self, steps: int, stop: Callable[[], None] | None, origins: Origins | None = None
    ) -> None:
        """`stop` is called wherever the program could be ended, once enough was seen."""
        self._stop = stop
        self._hooks = Hooks()
        state = self._state = State()
        self._host = Host(state)
        self._models = Models(state)
        gradients = self._gradients = Gradients(state)
        self._steps = Steps(state, gradients, steps)
        self._sequences = Sequences(state)
        self._origins, self._terms = origins or Origins(), TermNames(state)
        self._traces = Traces(state.stacks, self._origins, state.suspended)
        ops = self._ops = state.dispatch_mode = Ops(state, self._host, self._sequences)
        calls = self._calls = state.function_mode = Calls(state, ops, self._host, gradients)

        ops.on_gradient_write = self._steps.note_gradient_write
        ops.on_forward = self._steps.note_forward
        state.tensors.on_leaf_from_gradient = self._steps.note_leaf_from_gradient
        gradients.before_backward = self._steps.recover
        gradients.after_backward = self._after_backward
        self._steps.on_construction = self._models.survey
        self._steps.on_step = self._after_step
        self._models.on_call = self._steps.on_return = self._between_calls
        calls.on_return = self._stop_if_done

    @property
    def failure(self) -> str | None:
        return self._state.failure

    def install(self, watched: Iterable[object]) -> None:
        if _installed:
            raise RuntimeError("sbopt is already recording; checks cannot be nested")
        state, hooks = self._state, self._hooks
        for thing in watched:
            if isinstance(thing, torch.nn.Module):
                self._models.watch(thing)
            elif isinstance(thing, torch.optim.Optimizer):
                self._steps.watch(thing)
            else:
                raise TypeError(f"expected a module or an optimizer, not {type(thing).__name__}")
        _installed.append(self)
        hooks.callback(_installed.clear)
        grad_mode = self._calls.grad_mode
        for part in (self._models, self._gradients, self._steps, grad_mode, self._traces):
            part.install(hooks)
        functions.install(state, hooks)
        hooks.wrap(*private.SWAP_TENSORS, self._swap_tensors)
        hooks.wrap(warnings, "showwarning", show_warning)
        hooks.replace(torch.overrides, "has_torch_function", has_own_torch_function)
        hooks.enter_context(AfterImport(private.COMPILER_MODULE, self._force_eager))
        private.push_function_mode(state.function_mode)
        private.push_dispatch_mode(state.dispatch_mode)
        hooks.callback(private.remove_modes, state.function_mode, state.dispatch_mode)

    def _force_eager(self) -> None:
        """Compiled code would run behind the modes' back."""
        self._hooks.push(torch.compiler.set_stance("force_eager"))

    def abandon(self) -> None:
        self._state.done, self._stop = True, None
        self._state.thread = 0

    def _swap_tensors(self, swap: Callable[..., None], *pair: torch.Tensor) -> None:
        """PyTorch refuses to swap a pinned tensor. Each object stays the value that it was."""
        tensors = self._state.tensors
        with private.NoFunctionModes():
            values = [tensors.release(tensor) for tensor in pair]
            swap(*pair)
            for tensor, value in zip(pair, values, strict=True):
                if value:
                    tensors.bind(tensor, value)

    def _observe(self) -> None:
        state = self._state
        resume = state.suspend()
        held = (p for optimizer in self._steps.optimizers() for p in parameters_of(optimizer))
        try:
            for parameter in {id(p): p for p in (*self._models.parameters(), *held)}.values():
                value = state.tensors.peek(parameter)
                if value and value.leaf and not torch.nn.parameter.is_lazy(parameter):
                    observe_gradient(value.leaf, parameter)
                    if not self._steps.has_stepped:
                        observe_start(value.leaf, parameter)
        finally:
            resume()

    def _after_backward(self) -> None:
        self._state.run(self._observe)
        self._state.run(self._terms.note_keys)
        self._state.run(self._steps.note_backward)
        self._sequences.end_forward()

    def _after_step(self) -> None:
        self._models.survey()
        self._observe()
        self._host.end_step()

    def _stop_if_done(self) -> None:
        state = self._state
        if state.done and state.active and self._stop and threading.get_ident() == state.thread:
            self._stop()

    def _between_calls(self) -> None:
        state = self._state
        self._steps.recover()
        self._stop_if_done()
        # Where the program runs on, it should do so at full speed.
        at_rest = not (state.call or self._gradients.running or self._steps.is_stepping)
        if state.done and at_rest and not self._stop and threading.get_ident() == state.thread:
            private.remove_modes(state.function_mode, state.dispatch_mode)

    def finish(self) -> str | None:
        """Returns the capture's text, unless the recorder failed."""
        self._stop = None
        if self not in _installed:
            return None
        state = self._state
        self._steps.recover()
        state.run(self._steps.finish)
        self._hooks.close()
        state.done = True
        text: str | None = None if state.failure else state.run(self._emit)
        return text

    def _emit(self) -> str:
        state = self._state
        if not self._steps.has_stepped:
            self._models.survey()
            self._observe()
        leaves = state.tensors.leaves
        for leaf in leaves:
            _drop_idle_source(leaf)
        sources = Sources(state.stacks.codes_seen())
        for script in sources.scripts():
            awaited = find_awaited(script, state.stacks.lines_run(script.path))
            for is_awaited, places in ((False, find_scheduled(script)), (True, awaited)):
                for place in places:
                    state.graph.add_event("schedule", Stack([place]), [], awaited=is_awaited)
        names = Names(self._models.records, leaves, sources)
        members = (value for record in names.modules for value in record.tensors.values())
        nodes = state.graph.collect(value.node for value in members if value.leaf)
        self._origins.locate(nodes)
        return Emitter(names, sources).emit(self._terms.name(nodes, sources))


def _drop_idle_source(leaf: Leaf) -> None:
    """A template that layers were copied from is not worth declaring."""
    node = leaf.value.node
    origin = node.operands[0].memory.origin if node.operands else None
    if isinstance(origin, Leaf) and not (origin.is_used or origin.is_updated):
        node.operands = []


def has_own_torch_function(arguments: Sequence[Any]) -> bool:
    """Ignores modes. Attention layers ask this before their fast path, whose results differ."""
    plain = (torch.Tensor, torch.nn.Parameter)
    return any(type(a) not in plain and hasattr(a, "__torch_function__") for a in arguments)


def show_warning(show: Callable[..., None], *fields: Any, **more: Any) -> None:
    """A warning that blames its caller would blame the recorder, which stands in between."""
    if len(fields) >= 4 and str(fields[2]).startswith(PACKAGE):
        frame = sys._getframe()
        # The recorder's frame that the warning blames is the first one outside `warnings`.
        while frame.f_back and frame.f_code.co_filename != fields[2]:
            frame = frame.f_back
        while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE):
            frame = frame.f_back
        # Next come PyTorch's hand-over and the call of the function that made it.
        if frame.f_code.co_name == "handle_torch_function" and frame.f_back:
            frame = frame.f_back.f_back or frame
        fields = (*fields[:2], frame.f_code.co_filename, frame.f_lineno, *fields[4:])
    show(*fields, **more)
