"""Describe a kind of finding, and what silences it."""

import argparse
import difflib
import sys

from sbopt import native
from sbopt.console import Parser, say


def configure(parser: Parser) -> None:
    parser.epilog = "example:\n  sb explain dead-param"
    parser.add_argument("kind", nargs="?", default="", metavar="KIND", help="omit it for a list")


def run(options: argparse.Namespace) -> int:
    text = native.explain(options.kind)
    if not text:
        kinds = [line.split()[0] for line in native.explain("").splitlines()]
        near = difflib.get_close_matches(options.kind, kinds, n=1)
        advice = f"did you mean {near[0]}?" if near else "`sb explain` lists them"
        options.parser.error(f"no kind of finding is called '{options.kind}'; {advice}")
    say(text, sys.stdout)
    return 0
