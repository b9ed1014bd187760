"""Find where two runs part: probe folders, folders of .npy files, or training logs."""

import argparse
from pathlib import Path

from sbopt import formats
from sbopt.console import Parser, tolerance
from sbopt.probes import logs, native

_EPILOG = """\
examples:
  sb compare run1 run2
  sb compare --pattern 'iter (\\d+): loss (\\S+)' old.log new.log

exit status:
  0 the runs match     3 could not compare
  1 they differ       64 wrong usage"""
_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


def configure(parser: Parser) -> None:
    parser.epilog = _EPILOG
    add = parser.add_argument
    add("left", metavar="DIR1", help="a probe, .npy files, a log, or a folder of .log files")
    add("right", metavar="DIR2", help="the same for the other run")
    add("--atol", type=tolerance, metavar="A", help="absolute tolerance (default: by dtype)")
    add("--rtol", type=tolerance, metavar="R", help="relative tolerance (default: by dtype)")
    add(
        "--pattern",
        default=logs.DEFAULT_PATTERN,
        metavar="REGEX",
        help="a log's line, with groups for the step and the loss",
    )
    add(
        "--dtype",
        type=lambda name: _DTYPES.get(name, name),
        choices=("float64", *_DTYPES.values()),
        help="what the runs computed in, which sets the tolerance of their losses",
    )
    add(
        "--order",
        choices=("name", "time"),
        default="name",
        help="how to order .npy files that no probe wrote (default: %(default)s)",
    )
    add("--verbose", "-v", action="store_true", help="list everything, matches included")
    formats.add_options(parser)


def run(options: argparse.Namespace) -> int:
    try:
        pattern = logs.compile_pattern(options.pattern)
    except ValueError as error:
        options.parser.error(f"--pattern: {error}")
    sides = {"left": options.left, "right": options.right}
    if not all(sides.values()):
        options.parser.error("a path is empty")
    outputs = formats.Outputs(options, options.left, options.right)
    request = {
        "atol": options.atol,
        "rtol": options.rtol,
        "dtype": options.dtype or "",
        "verbose": options.verbose,
        "full_json": bool(options.html),
        "by_time": options.order == "time",
        **{side: logs.read_logs(Path(path), pattern) for side, path in sides.items()},
    }
    result = native.compare(options.left, options.right, request)
    outputs.write(result.text, result.errors, result.json, full_json=result.full_json)
    return result.status
