"""Sorts a call's arguments into tensors by position and plain values by name."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from sbopt import native
from sbopt.recorder import private

# Arguments that say nothing about what is computed.
_IGNORED = frozenset(
    {"device", "layout", "pin_memory", "memory_format", "generator", "non_blocking", "implicit"}
)
# Longer lists of numbers may be the user's data.
_LONGEST_LIST = 16


@dataclass(frozen=True, slots=True)
class Signature:
    callee: str
    names: tuple[str, ...] = ()
    # The positions that the op writes, and whether its results are views of the first.
    writes: tuple[int, ...] = ()
    is_view: bool = False
    has_rule: bool = False
    # What the op is to the search for sequence facts; see `sbOpRole`.
    role: str = ""

    @property
    def writes_by_name(self) -> bool:
        """Whether the name says all that it writes, as `add_` does."""
        name = self.callee.partition(".")[0]
        return self.writes == (0,) and name.endswith("_") and "::" not in name

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Iterator[tuple[int, str, Any]]:
        """Position, name and value of each argument, in the schema's order."""
        for slot, argument in enumerate(args):
            yield slot, self.names[slot] if slot < len(self.names) else f"arg{slot}", argument
        if kwargs:
            for slot, name in enumerate(self.names):
                if name in kwargs:
                    yield slot, name, kwargs[name]


def signature_from(schema: Any) -> Signature:
    callee = schema.name.removeprefix("aten::")
    if schema.overload_name:
        callee += f".{schema.overload_name}"
    arguments = list(enumerate(schema.arguments))
    return Signature(
        callee,
        tuple(argument.name for _, argument in arguments),
        tuple(slot for slot, a in arguments if a.alias_info and a.alias_info.is_write),
        any(result.alias_info and not result.alias_info.is_write for result in schema.returns),
        native.has_rule(callee),
        native.role_of(callee),
    )


@functools.cache
def signature_of(op: Any) -> Signature:
    schema = private.schema_of(op)
    if schema is None:
        return Signature(f"higher_order::{op.name()}")
    signature = signature_from(schema)
    if torch.Tag.inplace_view in op.tags:
        return Signature(signature.callee, signature.names, (), True, signature.has_rule)
    return signature


def _fits(argument: Any, parameter: Any) -> bool:
    wanted = str(parameter.type)
    if isinstance(argument, torch.Tensor):
        return wanted in ("Tensor", "Optional[Tensor]")
    return wanted != "Tensor"


@functools.cache
def _composites(name: str) -> list[tuple[Any, Signature]]:
    return [(schema, signature_from(schema)) for schema in private.schemas_named(name)]


def match_composite(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Signature, dict[str, Any]] | None:
    """The overload that a Python call means, and its keyword arguments with their defaults."""
    kwargs = {("self" if key == "input" else key): value for key, value in kwargs.items()}
    for schema, signature in _composites(name):
        if "self" in kwargs and "input" in signature.names:
            kwargs["input"] = kwargs.pop("self")
        rest = schema.arguments[len(args) :]
        if (
            not signature.writes
            and len(args) <= len(signature.names)
            and all(map(_fits, args, schema.arguments))
            and kwargs.keys() <= {p.name for p in rest}
            and all(p.name in kwargs or p.has_default_value() for p in rest)
        ):
            return signature, {p.name: kwargs.get(p.name, p.default_value) for p in rest}
    return None


def plain(name: str, argument: Any) -> Any:
    """The argument as a capture stores it, or None if it does not."""
    if name in _IGNORED:
        return None
    if isinstance(argument, bool | int | float | str):
        return argument
    if isinstance(argument, torch.dtype):
        return str(argument).removeprefix("torch.")
    if (
        isinstance(argument, list | tuple)
        and 0 < len(argument) <= _LONGEST_LIST
        and all(isinstance(item, int | float) for item in argument)
    ):
        return list(argument)
    return None
