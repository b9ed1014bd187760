"""One recording, from before PyTorch is imported to the checked capture."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from sbopt import native, policy
from sbopt.options import use_dynamic_shapes

if TYPE_CHECKING:
    from sbopt.recorder import Recorder

DEFAULT_STEPS = 3
# `torch.__version__` compares with a string as a version does.
_OLDEST_TORCH = "2.11.0.dev0"
_NOTHING_RECORDED = "sb.program version 1 recorded {}"


class Stop(BaseException):
    """Ends the script once enough steps were seen. `except Exception` does not catch it."""


class Session:
    def __init__(self, steps: int, *, stop: bool, dynamic_shapes: bool | None = None) -> None:
        self._steps, self._stop = steps, stop
        self._dynamic_shapes = use_dynamic_shapes(dynamic_shapes)
        self._stopped = False
        # Ends the process. For a program that catches `Stop` and carries on.
        self.force_stop: Callable[[], None] = lambda: None
        self._recorder: Recorder | None = None
        self._errors: list[str] = []
        # The script may leave the folder that it starts in.
        self._start_folders = policy.find_folders()

    def start(self, watched: Iterable[object] = ()) -> None:
        import torch

        if torch.__version__ < _OLDEST_TORCH:
            self.fail(f"sbopt needs PyTorch 2.11 or newer, and this is {torch.__version__}")
        else:
            self._watch(watched)

    def _watch(self, watched: Iterable[object]) -> None:
        from sbopt.recorder import Recorder

        self._recorder = Recorder(self._steps, self._interrupt if self._stop else None)
        self._recorder.install(watched)

    @property
    def stopped(self) -> bool:
        """Whether `Stop` was raised, whatever the script then made of it."""
        return self._stopped

    def _interrupt(self) -> None:
        if not self._stopped:
            self._stopped = True
            raise Stop
        # Clean-up code runs undisturbed: it may be half-way through writing a file.
        error = sys.exc_info()[1]
        while error is not None and not isinstance(error, Stop):
            error = error.__context__
        if error is None:
            self.force_stop()

    def fail(self, reason: str) -> None:
        self._errors.append(reason)

    def finish(self) -> native.Capture:
        """Undoes every hook, and parses what was recorded."""
        text = None
        if self._recorder:
            text = self._recorder.finish()
            if self._recorder.failure:
                self.fail(self._recorder.failure)
        capture = native.Capture.parse(text or _NOTHING_RECORDED)
        capture.settle_shapes(dynamic=self._dynamic_shapes)
        return capture

    def check(
        self,
        capture: native.Capture,
        *,
        notes: bool,
        flags: Mapping[str, Any] | None = None,
        is_import: bool = False,
    ) -> native.Outcome:
        recorded = self._recorder is not None
        script = getattr(sys.modules.get("__main__"), "__file__", None) if recorded else None
        folders = [*policy.find_folders(script or "")[:-1], *self._start_folders]
        # A saved capture keeps the comments that it has: its source may have moved on.
        outcome, errors = policy.check(
            capture, folders, notes=notes, flags=flags, read_comments=recorded or is_import
        )
        self.add_errors(outcome, replace=not capture.error)
        for error in errors:
            outcome.add_error(error, replace=False)
        return outcome

    def add_errors(self, outcome: native.Outcome, *, replace: bool = False) -> native.Outcome:
        # That no step was seen needs no saying once the reason is known.
        for index, error in enumerate(self._errors):
            outcome.add_error(error, replace=replace and index == 0)
        return outcome
