"""Finds silent bugs in PyTorch training. Importing this package does not import PyTorch."""

from sbopt.api import check
from sbopt.report import Finding, Location, Report

__all__ = ["Finding", "Location", "Report", "check"]
