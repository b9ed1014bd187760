"""What the weights and gradients show: a few rounded figures, never the values themselves."""

import math
from collections.abc import Callable

import torch

from sbopt.recorder.graph import Leaf
from sbopt.recorder.tensors import is_plain

_HALF_PRECISION = (torch.float16, torch.bfloat16)
_SAMPLE = 4096


def _one_digit(number: torch.Tensor) -> float:
    return float(f"{float(number):.0e}")


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    flat = tensor.detach().reshape(-1)
    return flat[:: math.ceil(len(flat) / _SAMPLE)].clone()


def observe_start(leaf: Leaf, parameter: torch.Tensor) -> None:
    """For a parameter that no step has changed yet."""
    if "zeroed" in leaf.facts or not is_plain(parameter):
        return
    is_zero = not parameter.detach().any()
    leaf.facts["zeroed"] = (leaf.initialized or leaf.value.node.stack) if is_zero else None
    if parameter.dtype in _HALF_PRECISION:
        leaf.facts["magnitude"] = _one_digit(_sample(parameter).abs().float().median())
    else:
        leaf.facts["cast"] = None


def observe_gradient(leaf: Leaf, parameter: torch.Tensor) -> None:
    """Notes the largest gradient of the first backward pass that gives one that is not zero."""
    # It may have been frozen since it was built.
    leaf.is_trainable = parameter.requires_grad or (leaf.is_trainable and leaf.is_observed)
    leaf.is_observed = True
    gradient = parameter.grad if parameter.is_leaf else None
    if gradient is None or leaf.observed.get("gradient_max"):
        return
    if gradient.is_sparse:
        gradient = gradient.coalesce().values()
    elif gradient.layout != torch.strided and not gradient.is_mkldnn:
        gradient = gradient.values()
    leaf.observed["gradient_max"] = (
        _one_digit(torch.linalg.vector_norm(gradient.detach(), math.inf))
        if is_plain(gradient)
        else math.nan
    )


def watch_update(leaf: Leaf, parameter: torch.Tensor) -> Callable[[], None] | None:
    """Called before a step. What it returns notes, after it, the share of weights that moved."""
    gradient = parameter.grad
    if parameter.dtype not in _HALF_PRECISION or gradient is None:
        return None
    if not is_plain(parameter) or not is_plain(gradient):
        return None
    before, pushed = _sample(parameter), _sample(gradient) != 0

    def compare() -> None:
        if pushed.any():
            share = _one_digit((_sample(parameter) != before)[pushed].float().mean())
            leaf.observed["changed"] = max(share, leaf.observed.get("changed", 0.0))

    return compare
