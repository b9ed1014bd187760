"""Gradient flow per loss term, eager against compiled. This runs both sides; the compiler judges."""

from sbopt.flow.api import FlowReport, compare_flow
from sbopt.flow.restore import restore_gradient_flow

__all__ = ["FlowReport", "compare_flow", "restore_gradient_flow"]
