"""The `sb` command."""

import argparse
import contextlib
import difflib
import os
import sys
import threading
from collections.abc import Sequence
from importlib import metadata
from typing import NoReturn

from sbopt import files, native
from sbopt.launch import Target, is_capture, launch
from sbopt.session import DEFAULT_STEPS, Session

INCOMPLETE, USAGE, INTERRUPTED = 3, 64, 130

_STATUSES = """\
exit status:
  0 nothing found     2 only things to check     64 wrong usage
  1 bugs              3 could not do the job    130 interrupted"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(USAGE, f"sb: error: {message}\n")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not '{text}'")
    return int(text)


def _add_command(
    commands: "argparse._SubParsersAction[_Parser]", name: str, summary: str, epilog: str
) -> _Parser:
    parser = commands.add_parser(
        name,
        help=summary,
        description=summary,
        epilog=epilog,
        usage=f"sb {name} [OPTIONS] TARGET [ARGS]",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(parser=parser)
    parser.add_argument(
        "target",
        nargs=argparse.REMAINDER,
        metavar="TARGET [ARGS]",
        help="a script, an installed Python command or a saved capture; ARGS go to it",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="TARGET is a module")
    parser.add_argument(
        "--steps",
        type=_count,
        default=DEFAULT_STEPS,
        metavar="N",
        help="watch until every optimizer has stepped N times (default: %(default)s)",
    )
    parser.add_argument(
        "--keep-going", action="store_true", help="then let the script run to its end"
    )
    return parser


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="sb", description="Finds silent bugs in PyTorch training.")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    check = _add_command(
        commands,
        "check",
        "watch a few training steps and report their faults",
        f"example:\n  sb check --json report.json train.py --lr 0.1\n\n{_STATUSES}",
    )
    check.add_argument(
        "--json", dest="output", metavar="FILE", help="also write JSON; - prints only JSON"
    )
    check.add_argument("--notes", action="store_true", help="also show what is true but harmless")

    capture = _add_command(
        commands,
        "capture",
        "save a few training steps as a file",
        "example:\n  sb capture -o step.mlir train.py",
    )
    capture.add_argument(
        "-o", dest="output", metavar="FILE", help="where to save it: .mlir, .mlirbc or -"
    )
    capture.set_defaults(notes=False)

    summary = "describe a kind of finding, and what silences it"
    explain = commands.add_parser(
        "explain", help=summary, description=summary, epilog="example: sb explain dead-param"
    )
    explain.add_argument("kind", nargs="?", default="", metavar="KIND", help="omit it for a list")
    explain.set_defaults(parser=explain)

    options = parser.parse_args(argv)
    if options.version:
        print(f"sb {metadata.version('sbopt')}")
        parser.exit()
    if options.command is None:
        parser.error("give a command: " + ", ".join(commands.choices))
    if options.command != "explain":
        _split_target(options)
    return options


def _split_target(options: argparse.Namespace) -> None:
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
    options.target = Target(words[0], words[1:], options.is_module)
    if options.command == "capture" and options.output is None:
        parser.error("give -o FILE, before the script")
    with contextlib.suppress(OSError):
        if options.output and os.path.samefile(options.output, words[0]):
            parser.error(f"the output would overwrite {words[0]}")


def _reserve_stdout() -> int:
    """Sends everyone else's output to stderr, child processes' and exit handlers' too."""
    sys.stdout.flush()
    reserved = os.dup(1)
    os.dup2(2, 1)
    return reserved


def _explain(options: argparse.Namespace) -> int:
    text = native.explain(options.kind)
    if not text:
        kinds = [line.split()[0] for line in native.explain("").splitlines()]
        near = difflib.get_close_matches(options.kind, kinds, n=1)
        advice = f"did you mean {near[0]}?" if near else "`sb explain` lists them"
        options.parser.error(f"no kind of finding is called '{options.kind}'; {advice}")
    print(text, end="")
    return 0


def _run_command(options: argparse.Namespace) -> int:
    stdout = _reserve_stdout() if options.output == "-" else None
    if options.output and stdout is None:
        files.require_writable(options.output)

    session = Session(options.steps, stop=not options.keep_going)
    if options.is_capture:
        capture = native.Capture.read(options.target.name)
    else:
        try:
            launch(options.target, session)
        finally:
            capture = session.finish()
    outcome = session.check(capture, notes=options.notes)

    if options.command == "check":
        print(outcome.findings, end="", flush=True)
    print(outcome.errors, end="", file=sys.stderr, flush=True)
    if options.command == "capture" and outcome.status == INCOMPLETE:
        return INCOMPLETE
    if options.output:
        data = (
            outcome.json.encode()
            if options.command == "check"
            else capture.serialize(bytecode=options.output.endswith(".mlirbc"))
        )
        if stdout is None:
            files.write_whole(options.output, data)
        else:
            with open(stdout, "wb") as stream:
                stream.write(data)
    return outcome.status if options.command == "check" else 0


def main(argv: Sequence[str]) -> int:
    try:
        options = _parse(argv)
        return _explain(options) if options.command == "explain" else _run_command(options)
    except KeyboardInterrupt:
        print("sb: interrupted", file=sys.stderr)
        return INTERRUPTED
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(f"sb: error: {place}{error.strerror or error}", file=sys.stderr)
        return INCOMPLETE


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
