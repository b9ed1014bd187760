"""The C API of probes (include/sb/CAPI/Probe.h)."""

import ctypes
import functools
import json
import os
from dataclasses import dataclass
from typing import Any

from sbopt import native
from sbopt.native import HANDLE, Bytes

_TEXT = ctypes.c_char_p


class Options(ctypes.Structure):
    _fields_ = (
        ("hash", ctypes.c_bool),
        ("save_tensors", ctypes.c_bool),
        ("hash_tolerance", ctypes.c_double),
        ("keep_steps", ctypes.c_uint),
        ("record_steps", ctypes.c_uint),
    )


@functools.cache
def library() -> ctypes.CDLL:
    return native.load(
        {
            "sbFindNonFinite": (ctypes.c_uint, [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]),
            "sbProbeCreate": (HANDLE, []),
            "sbProbeOpen": (None, [HANDLE, _TEXT, Options]),
            "sbProbeAddSite": (None, [HANDLE, _TEXT]),
            # The view is passed as it is, since importing its type would import PyTorch.
            "sbProbeAddTensor": (ctypes.c_int, [HANDLE, _TEXT, _TEXT]),
            "sbProbeAddLoss": (None, [HANDLE, _TEXT]),
            "sbProbeEndStep": (None, [HANDLE, ctypes.c_uint]),
            "sbProbeAddSighting": (ctypes.c_bool, [HANDLE, _TEXT]),
            "sbProbeConclude": (HANDLE, [HANDLE, _TEXT]),
            "sbProbeDestroy": (None, [HANDLE]),
            "sbCompare": (HANDLE, [_TEXT, _TEXT, _TEXT]),
            "sbResultText": (Bytes, [HANDLE]),
            "sbResultErrors": (Bytes, [HANDLE]),
            "sbResultJson": (Bytes, [HANDLE]),
            "sbResultFullJson": (Bytes, [HANDLE]),
            "sbResultStatus": (ctypes.c_int, [HANDLE]),
            "sbResultDestroy": (None, [HANDLE]),
        }
    )


def encode(facts: object) -> bytes:
    return json.dumps(facts, ensure_ascii=False, allow_nan=False).encode(errors="replace")


def number(value: float) -> float | str:
    """JSON has no NaN or infinity, so they go as "nan", "inf" and "-inf"."""
    return value if value - value == 0 else str(value)


@dataclass(frozen=True)
class Result:
    text: str
    errors: str
    json: str
    full_json: str
    status: int

    @classmethod
    def take(cls, handle: int) -> "Result":
        api = library()
        getters = (api.sbResultText, api.sbResultErrors, api.sbResultJson, api.sbResultFullJson)
        text, errors, report, full = (native.to_text(get(handle)) for get in getters)
        status = api.sbResultStatus(handle)
        api.sbResultDestroy(handle)
        return cls(text, errors, report, full, status)


def compare(left: str, right: str, request: dict[str, Any]) -> Result:
    return Result.take(library().sbCompare(os.fsencode(left), os.fsencode(right), encode(request)))
