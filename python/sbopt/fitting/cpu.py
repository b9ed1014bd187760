"""Compiles each entry point for the host when it is first used, and calls it."""

import ctypes
import functools
import mmap
import struct
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sbopt.fitting import entries, library

# `SbFittingCall`, after the fields that never change.
_VARYING = struct.Struct("15Q")
# Fewer multiplications than this are done before another thread has woken.
_WORK_FOR_A_THREAD = 500_000
_FEWEST_ROWS_FOR_A_THREAD = 6
_HUGE_PAGE = 2 << 20


@functools.cache
def _find_openmp() -> int:
    """The `GOMP_parallel` that PyTorch itself calls, or 0 if it was built without."""
    extension = ctypes.CDLL(sys.modules["torch._C"].__file__)
    function = getattr(extension, "GOMP_parallel", None)
    return 0 if function is None else ctypes.cast(function, ctypes.c_void_p).value or 0


def _prefer_huge_pages(fresh: Tensor) -> None:
    """Faulting a wide gradient in, page by page, can take a third as long as computing it."""
    start = -(-fresh.data_ptr() // _HUGE_PAGE) * _HUGE_PAGE
    size = (fresh.data_ptr() + fresh.nbytes - start) // _HUGE_PAGE * _HUGE_PAGE
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)


class _Loaded(NamedTuple):
    code: library.Result
    # The start of an `SbFittingCall`, without sums over rows and with them.
    calls: tuple[bytes, bytes]


class CpuKernels(entries.Kernels):
    def __init__(self, program: str, **options: Any) -> None:
        self._program, self._options = program, options
        self._loaded: dict[str, _Loaded] = {}
        self._run = library.library().sbFittingRun
        self.layout = self._load("pack").code.facts[0]

    def _load(self, entry: str) -> _Loaded:
        code = library.build(self._program, "loaded", entries=entry, **self._options)
        (layout,) = code.facts
        own = layout["entries"].get(entry, {"row_scratch": 0, "tile_rows": 1, "sums": False})
        sizes = (
            own["row_scratch"] * getattr(torch, layout["body"]).itemsize,
            own["tile_rows"],
            own["sums"],
            layout["types"],
            max(_FEWEST_ROWS_FOR_A_THREAD, _WORK_FOR_A_THREAD // layout["parameter_size"]),
        )
        rows = code.lookup(f"fitting_{entry}_rows")
        sums = code.lookup(f"fitting_{entry}_sums") if own["sums"] else 0
        without, summing = (struct.pack("8Q", rows, s, _find_openmp(), *sizes) for s in (0, sums))
        # Of two threads that compile at once, both use the code that is kept.
        return self._loaded.setdefault(entry, _Loaded(code, (without, summing)))

    def launch(self, entry: str, rows: int, arrays: Sequence[Tensor | None]) -> None:
        calls = (self._loaded.get(entry) or self._load(entry)).calls
        pointers = [0 if array is None else array.data_ptr() for array in arrays]
        slope = arrays[entries.INPUT_GRADIENT]
        if slope is not None and slope.nbytes >= 2 * _HUGE_PAGE and sys.platform == "linux":
            _prefer_huge_pages(slope)
        call = calls[pointers[entries.PARAMETER_GRADIENT] != 0]
        if self._run(call + _VARYING.pack(rows, torch.get_num_threads(), *pointers)) == 0:
            return
        types, count = arrays[entries.TYPES], self.layout["types"]
        entries.check_types(types, count)
        raise MemoryError("no memory for the kernels' scratch")
