"""The `sb` command."""

import importlib
import os
import pkgutil
import sys
import threading
from collections.abc import Sequence
from importlib import metadata
from typing import NoReturn

from sbopt import commands
from sbopt.console import STATUSES, Parser, guard

_EPILOG = f"""\
examples:
  sb check train.py --lr 0.1     look for bugs in the first steps of a script
  sb explain dead-param          read about a kind of finding
  sb check --help                see a command's options

{STATUSES}"""


def _dispatch(argv: Sequence[str]) -> int:
    parser = Parser(prog="sb", description="Finds silent bugs in PyTorch training.", epilog=_EPILOG)
    parser.add_argument("--version", action="store_true", help="print the version")
    choices = parser.add_subparsers(dest="command", metavar="COMMAND")
    for found in pkgutil.iter_modules(commands.__path__):
        command = importlib.import_module(f"{commands.__name__}.{found.name}")
        own = choices.add_parser(found.name, help=command.__doc__, description=command.__doc__)
        own.set_defaults(parser=own, run=command.run)
        command.configure(own)

    options = parser.parse_args(argv)
    if options.version:
        print(f"sb {metadata.version('sbopt')}")
        parser.exit()
    if options.command is None:
        parser.error("give a command: " + ", ".join(choices.choices))
    return int(options.run(options))


def main(argv: Sequence[str]) -> int:
    return guard(lambda: _dispatch(argv))


def run() -> NoReturn:
    """The entry point."""
    # A stream in another encoding must not turn a report into a crash.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = main(sys.argv[1:])
    # A stopped script never told its threads to end, and Python would wait for them.
    if any(not t.daemon and t is not threading.main_thread() for t in threading.enumerate()):
        watchdog = threading.Timer(2, os._exit, [status])
        watchdog.daemon = True
        watchdog.start()
    sys.exit(status)
