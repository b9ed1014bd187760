"""Probes the ranks that a script starts, as with `torchrun` or `torch.multiprocessing.spawn`.

A process becomes a rank when it joins a process group, so data loaders' workers are left alone.
"""

import dataclasses
import functools
import json
import multiprocessing.util
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sbopt import files
from sbopt.imports import AfterImport
from sbopt.probes.session import ProbeSession
from sbopt.probes.settings import Settings

_VARIABLE = "SBOPT_PROBE"
_STARTUP = str(Path(__file__).with_name("startup"))


class LeadingSession(ProbeSession):
    """The session of `sb probe`, which hears from the ranks."""

    def __init__(self, settings: Settings, *, stop: bool) -> None:
        super().__init__(settings, stop=stop)
        # The first rank to report makes it, so a run that is killed leaves nothing there.
        self._inbox = Path(tempfile.gettempdir(), f"sbopt-{secrets.token_hex(16)}")
        shared = dataclasses.replace(settings, out=os.path.abspath(settings.out))
        orders = {"settings": vars(shared), "stop": stop, "inbox": str(self._inbox)}
        os.environ[_VARIABLE] = json.dumps({**orders, "leader": os.getpid()})
        paths = filter(None, (_STARTUP, os.environ.get("PYTHONPATH")))
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)

    def start(self, watched: Any = ()) -> None:
        _wrap_joining()
        super().start(watched)

    def collect(self) -> list[object]:
        reports = [json.loads(path.read_bytes()) for path in sorted(self._inbox.glob("*.json"))]
        shutil.rmtree(self._inbox, ignore_errors=True)
        return reports


class _RankSession(ProbeSession):
    def _interrupt(self) -> None:
        """Launchers take any other way out for a failure."""
        if not self._stopped:
            self._stopped = True
            sys.exit(0)


@functools.cache
def _become_rank(process: int) -> None:
    """Once in each process."""
    import torch

    orders = json.loads(os.environ.get(_VARIABLE, "null"))
    if orders is None or orders["leader"] == process:
        return
    session = _RankSession(Settings(**orders["settings"]), stop=orders["stop"])
    rank = torch.distributed.get_rank()

    def send() -> None:
        os.makedirs(orders["inbox"], mode=0o700, exist_ok=True)
        report = {**json.loads(session.conclude().json), "rank": rank}
        files.write_whole(f"{orders['inbox']}/{rank:06}.json", json.dumps(report).encode())

    # Unlike an exit handler, this also runs in a child of `multiprocessing`.
    multiprocessing.util.Finalize(None, send, exitpriority=0)
    session.start()


def _wrap_joining() -> None:
    import torch

    if not torch.distributed.is_available():
        return
    join: Callable[..., Any] = torch.distributed.init_process_group

    @functools.wraps(join)
    def join_then_probe(*args: Any, **kwargs: Any) -> Any:
        result = join(*args, **kwargs)
        _become_rank(os.getpid())
        return result

    for owner in (torch.distributed, torch.distributed.device_mesh):
        setattr(owner, "init_process_group", join_then_probe)  # noqa: B010 (mypy refuses `=`)


def await_joining() -> None:
    """Runs as each Python below `sb probe` starts."""
    AfterImport("torch", _wrap_joining).__enter__()
