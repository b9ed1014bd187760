"""Records the numbers of a training run. It states facts, and lib/Probe judges them."""

from sbopt.probes.api import ProbeReport, probe

__all__ = ["ProbeReport", "probe"]
