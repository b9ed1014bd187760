"""Output files, which appear whole or not at all."""

import errno
import os
import secrets
from pathlib import Path

from sbopt import native


def _is_special(path: Path) -> bool:
    """A device or a pipe, which has to be written in place."""
    return path.exists() and (not path.is_file() or path.parent == Path("/dev"))


def require_writable(name: str) -> None:
    """Raises OSError now, rather than after a long run."""
    path = Path(name)
    place = path if _is_special(path) else path.resolve().parent
    problem = (
        errno.EISDIR
        if path.is_dir()
        else errno.ENOENT
        if not place.exists()
        else 0
        if os.access(place, os.W_OK)
        else errno.EACCES
    )
    if problem:
        raise OSError(problem, os.strerror(problem), name)


def write_whole(name: str, data: bytes) -> None:
    try:
        if _is_special(Path(name)):
            Path(name).write_bytes(data)
        else:
            _replace(Path(name).resolve(), data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, name) from None


def _replace(path: Path, data: bytes) -> None:
    scratch = path.with_name(f".sbopt-{secrets.token_hex(6)}")
    try:
        scratch.write_bytes(data)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def save_capture(capture: native.Capture, name: str) -> None:
    write_whole(name, capture.serialize(bytecode=name.endswith(".mlirbc")))
