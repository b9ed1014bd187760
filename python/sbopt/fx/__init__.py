"""Turns FX graphs and exported programs into an `sb.program`. It states facts and judges nothing."""

from sbopt.fx.api import ImportedGraph, import_graph

__all__ = ["ImportedGraph", "import_graph"]
