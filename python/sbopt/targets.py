"""The TARGET of a command: its options, and getting a capture from it."""

import argparse
from collections.abc import Callable

from sbopt import native
from sbopt.console import Parser, count, guard
from sbopt.launch import Target, is_capture, launch
from sbopt.session import DEFAULT_STEPS, Session


def add_target(parser: Parser) -> None:
    parser.usage = f"{parser.prog} [OPTIONS] TARGET [ARGS]"
    parser.add_argument(
        "target",
        nargs=argparse.REMAINDER,
        metavar="TARGET [ARGS]",
        help="a script, an installed Python command or a saved capture; ARGS go to it",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="TARGET is a module")
    parser.add_argument(
        "--steps",
        type=count,
        default=DEFAULT_STEPS,
        metavar="N",
        help="watch until every optimizer has stepped N times (default: %(default)s)",
    )
    parser.add_argument(
        "--keep-going", action="store_true", help="then let the script run to its end"
    )


def parse_target(options: argparse.Namespace) -> Target:
    """Also sets `options.is_capture`, and the options that follow a capture's name."""
    parser, words = options.parser, options.target
    if words[:1] == ["--"]:
        words = words[1:]
    if not words:
        parser.error("give a script or a capture")
    options.is_capture = not options.is_module and is_capture(words[0])
    if options.is_capture and words[1:]:
        # A capture takes no arguments, so what follows it is ours.
        parser.parse_args(words[1:], options)
        if options.target:
            parser.error(f"a capture takes no arguments: {' '.join(options.target)}")
    return Target(words[0], words[1:], options.is_module)


def with_capture(
    options: argparse.Namespace, target: Target, use: Callable[[Session, native.Capture], int]
) -> int:
    """Reads or records the target. `use` gives the exit status."""
    session = Session(options.steps, stop=not options.keep_going)
    if options.is_capture:
        return use(session, native.Capture.read(target.name))
    return launch(target, session, lambda: guard(lambda: use(session, session.finish())))
