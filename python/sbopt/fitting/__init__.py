"""Deterministic kernels for fitting networks. See docs/fitting.md."""

from sbopt.fitting.library import FittingError
from sbopt.fitting.module import CompiledFitting, compile_fitting

__all__ = ["CompiledFitting", "FittingError", "compile_fitting"]
