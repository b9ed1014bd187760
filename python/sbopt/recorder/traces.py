"""Steps aside while a graph is traced, and gives its ops the lines that they were traced from."""

import functools
import itertools
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any

from torch import fx

from sbopt.imports import AfterImport
from sbopt.recorder import private
from sbopt.recorder.graph import Node
from sbopt.recorder.stacks import Position, Stack, position_of
from sbopt.recorder.state import Hooks, State

# A node's metadata survives most rewrites of its graph, and a number in it can be copied and saved.
_KEY = "sbopt_origin"
_keys = itertools.count()
_GRAPH = Position("forward", "<graph>", 0)


class Traces:
    def __init__(self, state: State) -> None:
        self._state = state
        self._tracing_call: Stack | None = None
        # For each traced node, its stack and that of the tracing call, in which it ends.
        self._origins: dict[int, tuple[Stack, Stack]] = {}
        self._lines: dict[int, tuple[CodeType, dict[int, int]]] = {}

    def install(self, hooks: Hooks) -> None:
        def wrap_make_fx() -> None:
            hooks.wrap(private.make_fx_tracer(), "trace", self._trace)

        hooks.enter_context(AfterImport(private.MAKE_FX_MODULE, wrap_make_fx))
        hooks.wrap(fx.Tracer, "trace", self._trace)
        hooks.wrap(fx.Graph, "create_node", self._create_node)
        hooks.wrap(fx.GraphModule, "recompile", self._recompile)

    def _trace(self, trace: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        state = self._state
        if not state.is_watching:
            return trace(*args, **kwargs)
        self._tracing_call, resume = state.stacks.capture(), state.suspend()
        try:
            return trace(*args, **kwargs)
        finally:
            self._tracing_call = None
            resume()

    def _create_node(self, create: Callable[..., fx.Node], /, *args: Any, **kw: Any) -> fx.Node:
        node = create(*args, **kw)
        if self._tracing_call:
            node.meta[_KEY] = key = next(_keys)
            self._origins[key] = self._state.stacks.capture(), self._tracing_call
        return node

    def _recompile(self, recompile: Callable[..., Any], graph: fx.GraphModule) -> Any:
        result = recompile(graph)
        self._state.record(self._note_lines, graph)
        return result

    def _note_lines(self, graph: fx.GraphModule) -> None:
        code = type(graph).forward.__code__
        nodes = private.nodes_by_line(graph).items()
        self._lines[id(code)] = code, {line: node.meta.get(_KEY, -1) for line, node in nodes}

    def _rewrite(self, stack: Stack) -> Stack:
        """include/sb/Dialect/Frames.h has the order of the frames."""
        for index, frame in enumerate(stack.frames):
            if not isinstance(frame, Position) and private.is_graph_code(frame[0]):
                _, lines = self._lines.get(id(frame[0]), (None, {}))
                origin = self._origins.get(lines.get(position_of(frame).line, -1))
                inner, outer = stack.frames[:index], stack.frames[index + 1 :]
                if origin:
                    outer = origin[1].frames
                    inner += origin[0].frames[: len(origin[0].frames) - len(outer)]
                return Stack([*inner, _GRAPH, *outer])
        return stack

    def locate(self, nodes: Iterable[Node]) -> None:
        rewrite = functools.cache(self._rewrite)
        for node in nodes:
            node.stack = rewrite(node.stack)
