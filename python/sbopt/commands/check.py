"""Watch a few training steps and report their faults."""

import argparse
import sys

from sbopt import native
from sbopt.console import STATUSES, Output, Parser, say
from sbopt.session import Session
from sbopt.targets import add_target, parse_target, with_capture


def configure(parser: Parser) -> None:
    parser.epilog = f"example:\n  sb check --json report.json train.py --lr 0.1\n\n{STATUSES}"
    add_target(parser)
    parser.add_argument("--json", metavar="FILE", help="also write JSON; - prints only JSON")
    parser.add_argument("--notes", action="store_true", help="also show what is true but harmless")


def run(options: argparse.Namespace) -> int:
    target = parse_target(options)
    output = Output(options.parser, options.json, target.name)

    def report(session: Session, capture: native.Capture) -> int:
        outcome = session.check(capture, notes=options.notes)
        say(outcome.findings, sys.stdout)
        say(outcome.errors, sys.stderr)
        output.write(outcome.json.encode())
        return outcome.status

    return with_capture(options, target, report)
