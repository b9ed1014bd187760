"""What to record, and where."""

import fnmatch
import math
from collections.abc import Sequence
from dataclasses import dataclass

LEVELS, FORMATS = ("module", "op"), ("stats", "hash")
RECORD_STEPS = 100


@dataclass(frozen=True)
class Settings:
    out: str
    level: str
    format: str
    hash_tolerance: float
    save_tensors: bool
    steps: int | None
    keep_steps: int
    record_steps: int
    include: Sequence[str]
    exclude: Sequence[str]

    def __post_init__(self) -> None:
        if not self.out:
            raise ValueError("give a folder to write to")
        for name, choices in (("level", LEVELS), ("format", FORMATS)):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} is {' or '.join(choices)}, not {getattr(self, name)!r}")
        if not 0 <= self.hash_tolerance < math.inf:
            raise ValueError(f"a hash tolerance is a number from 0 up, not {self.hash_tolerance}")
        if self.hash_tolerance and self.format != "hash":
            raise ValueError("a hash tolerance needs the hash format")
        for name in ("steps", "keep_steps", "record_steps"):
            if (count := getattr(self, name)) is not None and not 1 <= count < 2**32:
                raise ValueError(f"{name} must be from 1 to {2**32 - 1}, not {count}")

    def admits(self, path: str) -> bool:
        """A pattern that matches a module also matches everything inside it."""
        parts = path.split(".")
        lineage = [".".join(parts[: end + 1]) for end in range(len(parts))]

        def matches(patterns: Sequence[str]) -> bool:
            return any(fnmatch.fnmatchcase(name, glob) for name in lineage for glob in patterns)

        return (not self.include or matches(self.include)) and not matches(self.exclude)
