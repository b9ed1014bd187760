"""The ways in which a script's compiled code can be run."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule

from sbopt.recorder import private
from sbopt.recorder.state import Hooks
from sbopt.recorder.traces import Origins


@dataclass(frozen=True)
class Stage:
    name: str
    # Whether a traced graph runs, or the function that it was traced from.
    runs_graphs: bool = True
    compiles: bool = True
    # In place of the script's own choice.
    backend: str | None = None

    @contextlib.contextmanager
    def entered(self, origins: Origins, *, recorded: bool) -> Iterator[None]:
        def call_source(
            call: Callable[..., Any], caller: Any, graph: GraphModule, /, *args: Any, **kw: Any
        ) -> Any:
            source = origins.find_source(graph)
            return call(caller, graph, *args, **kw) if source is None else source(*args, **kw)

        with Hooks() as hooks:
            if not self.runs_graphs:
                hooks.wrap(*private.GRAPH_CALL, call_source)
            if self.compiles and not recorded:
                hooks.push(torch.compiler.set_stance("default", force_backend=self.backend))
            else:
                hooks.push(torch.compiler.set_stance("force_eager"))
            yield


BASELINE = Stage("eager code", runs_graphs=False, compiles=False)
AS_WRITTEN = Stage("script's compiled code")
TRACED = Stage("traced graph", compiles=False)
BACKENDS = [Stage(f"{name} backend", backend=name) for name in ("eager", "aot_eager", "inductor")]
