"""Compares eager with compiled code inside an unmodified script, at each `backward()`."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.fx import GraphModule

from sbopt import native_flow
from sbopt.flow import stages
from sbopt.flow.measure import Batch, Side, TermError, Tolerances, measure
from sbopt.flow.parameters import Named, find_leaves, name_parameters
from sbopt.flow.recording import Recording
from sbopt.flow.snapshot import Snapshot
from sbopt.flow.tape import Tape
from sbopt.recorder import functions, private
from sbopt.recorder.gradients import parameters_of
from sbopt.recorder.models import running_variables
from sbopt.recorder.stacks import Stack, Stacks, position_of
from sbopt.recorder.state import Hooks
from sbopt.recorder.terms import find_keyed
from sbopt.recorder.traces import Origins, Traces

# The loss that reaches `backward`, among the tape's slots.
_ROOT = 2**31


class _Reached(BaseException):
    """Ends a replay at a `backward()` inside compiled code."""


class Step:
    """The way to one loss, which can be taken again at any stage."""

    def __init__(self, tape: Tape, origins: Origins, loss: torch.Tensor, stack: Stack) -> None:
        self._tape, self._origins, self._stack = tape, origins, stack
        self._root = tape.slot_of(loss)
        self._keys = {tape.slot_of(tensor): key for key, tensor in find_keyed()}

    def _replay(self, stage: stages.Stage, recording: Recording | None) -> dict[int, torch.Tensor]:
        values: dict[int, torch.Tensor] = {}

        def stop(engine: Callable[..., Any], roots: Sequence[Any], *args: Any, **kw: Any) -> Any:
            if not kw.get("accumulate_grad"):
                return engine(roots, *args, **kw)
            values[_ROOT] = roots[0]
            raise _Reached

        with stage.entered(self._origins, recorded=bool(recording)), Hooks() as hooks:
            if self._root is None:
                hooks.wrap(*private.ENGINE, torch.compiler.disable(stop))
            with contextlib.suppress(_Reached):
                self._tape.replay(recording, values)
        return values

    def find_terms(self, parameters: Named) -> dict[str, list[int]]:
        """For each term, the slots of its summands."""
        recording = Recording(parameters, self._origins)
        with recording, torch.enable_grad():
            values = recording.call(Stack([]), self._replay, stages.BASELINE, recording)
            for slot, tensor in values.items():
                recording.add_handle(tensor, slot, self._keys.get(slot))
            recording.add_loss(values[self._root or _ROOT], self._stack)
        terms = native_flow.find_handles(recording.capture())
        return terms if terms and all(terms.values()) else {"loss": [self._root or _ROOT]}

    def side(self, stage: stages.Stage, terms: dict[str, list[int]], parameters: Named) -> Side:
        def run(recording: Recording | None) -> Named:
            values = self._replay(stage, recording)
            return {name: _add_up([values[s] for s in slots]) for name, slots in terms.items()}

        return Side(run, parameters, self._origins, self._stack)


def _add_up(summands: list[torch.Tensor]) -> torch.Tensor:
    return functools.reduce(torch.add, (t.sum() if t.dim() else t for t in summands))


class Watcher:
    """Tapes the script, whose compiled code runs eagerly meanwhile."""

    def __init__(
        self,
        tolerances: Tolerances,
        *,
        bisect: bool,
        progress: Callable[[str], None],
        after_backward: Callable[[], None],
    ) -> None:
        self._tolerances, self._bisect = tolerances, bisect
        self._progress, self._after_backward = progress, after_backward
        self._stacks, self._origins, self._hooks = Stacks(), Origins(), Hooks()
        self._tape = Tape(self._stacks)
        self._traces = Traces(self._stacks, self._origins, self._tape.paused)
        self._optimizers: list[torch.optim.Optimizer] = []
        self._is_installed = self._uses_graphs = self._uses_compiler = False
        self.comparison = native_flow.Comparison()
        self.batch: Batch | None = None
        self.compared = 0
        self.failure: str | None = None
        self.skipped: str | None = None

    def install(self) -> None:
        hooks, self._is_installed = self._hooks, True
        self._traces.install(hooks)
        hooks.wrap(torch, "compile", self._compile)
        hooks.wrap(*private.GRAPH_CALL, self._call_graph)
        hooks.wrap(*private.ENGINE, self._run_engine)
        hooks.wrap(torch.optim.Optimizer, "__init__", self._construct)

        def apply(cls: type, /, *args: Any, **kwargs: Any) -> Any:
            call = functools.partial(functions.apply, cls)
            return self._tape.call(call, args, kwargs) if self._is_taping else call(*args, **kwargs)

        hooks.replace(torch.autograd.Function, "apply", classmethod(apply))

    def start(self) -> None:
        self.install()
        private.push_function_mode(self._tape)

    def uninstall(self) -> None:
        self._is_installed = False
        self._hooks.close()

    def finish(self) -> None:
        self.uninstall()
        self._tape.is_stopped = True
        self._tape.clear()
        private.lift_function_mode(self._tape)

    @property
    def _is_taping(self) -> bool:
        return self._is_installed and not self._tape.is_paused

    def _construct(self, init: Callable[..., None], optimizer: Any, *args: Any, **kw: Any) -> None:
        init(optimizer, *args, **kw)
        self._optimizers.append(optimizer)

    def _compile(self, compile: Callable[..., Any], model: Any = None, **options: Any) -> Any:
        compiled = compile(model, **options)
        if model is None or isinstance(compiled, type):
            return compiled
        function = compiled.forward if isinstance(compiled, nn.Module) else compiled

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if self._tape.is_stopped:
                private.lift_function_mode(self._tape)
            if not self._is_taping:
                return function(*args, **kwargs)
            self._uses_compiler = True
            with torch.compiler.set_stance("force_eager"):
                return self._tape.call(function, args, kwargs, is_compiled=True)

        if not isinstance(compiled, nn.Module):
            return call
        compiled.forward = call
        return compiled

    def _call_graph(
        self, call: Callable[..., Any], caller: Any, graph: GraphModule, /, *args: Any, **kw: Any
    ) -> Any:
        is_traced = self._origins.find_source(graph) is not None
        self._uses_graphs |= is_traced
        if is_traced and self._is_taping:
            return self._tape.call(graph, args, kw, is_compiled=True)
        return call(caller, graph, *args, **kw)

    def _run_engine(self, engine: Callable[..., Any], roots: Any, *args: Any, **kw: Any) -> Any:
        if not kw.get("accumulate_grad") or private.current_autograd_node() is not None:
            return engine(roots, *args, **kw)
        with self._tape.paused():
            if self._tape.has_compiled_call:
                self.uninstall()
                try:
                    self._compare(roots)
                except TermError as error:
                    self.failure = str(error)
                except Exception as error:  # noqa: BLE001 (it is no fault of the script's)
                    self.failure = f"the step could not be repeated in eager code: {error!r}"
                finally:
                    self.install()
            self._tape.clear()
            self._after_backward()
            return engine(roots, *args, **kw)

    def _list_stages(self) -> list[stages.Stage]:
        if not self._bisect:
            return [stages.AS_WRITTEN]
        # A backend of the script's own is none of the usual three.
        compilers = [*stages.BACKENDS, stages.AS_WRITTEN] if self._uses_compiler else []
        return [*[stages.TRACED] * self._uses_graphs, *compilers]

    def _compare(self, roots: Sequence[torch.Tensor]) -> None:
        if len(roots) != 1 or roots[0].numel() != 1:
            raise TermError("the loss is not a scalar: `backward` has to be called on one number")
        if self._tape.slot_of(roots[0]) is None and not self._tape.in_compiled_call:
            places = list(map(position_of, (self._tape.gap or self._stacks.capture()).frames))
            at = next((at for at in places if "-packages/" not in at.file), places[0])
            self.skipped = (
                f"{at.file}:{at.line} uses a tensor whose computation cannot be repeated, as from "
                "TorchScript or from before the last backward(); use `sbopt.compare_flow` for it"
            )
            self._progress(f"one loss is not compared: {self.skipped}")
            return
        leaves = [p for optimizer in self._optimizers for p in parameters_of(optimizer)]
        leaves = leaves or [t for t in find_leaves(roots) if isinstance(t, nn.Parameter)]
        parameters, models = name_parameters(leaves or find_leaves(roots), running_variables())
        step = Step(self._tape, self._origins, roots[0], self._stacks.capture())
        self.compared += 1
        state = Snapshot()
        with state:
            state.add(parameters.values())
            for model in models:
                state.add_module(model)
            terms = step.find_terms(parameters)
            baseline = step.side(stages.BASELINE, terms, parameters)
            if self._bisect:
                self.comparison = native_flow.Comparison()
            for stage in self._list_stages():
                self._progress(f"step {self.compared}: running the {stage.name}")
                if self._bisect:
                    self.comparison.begin_stage(stage.name)
                side = step.side(stage, terms, parameters)
                self.batch = measure(self.comparison, baseline, side, state, self._tolerances)
                if not self.batch.agrees:
                    return
