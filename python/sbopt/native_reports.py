"""The C API for policies and report formats (include/sb/CAPI/Reports.h)."""

import ctypes
import functools
import json
from ctypes import c_char_p

from sbopt import native
from sbopt.native import HANDLE, Bytes, Capture


@functools.cache
def _library() -> ctypes.CDLL:
    return native.load(
        {
            "sbSettingsError": (Bytes, [c_char_p]),
            "sbCaptureFiles": (Bytes, [HANDLE]),
            "sbCaptureSetPolicy": (Bytes, [HANDLE, c_char_p]),
            "sbRender": (Bytes, [c_char_p, c_char_p]),
            "sbDrawModel": (Bytes, [HANDLE, c_char_p]),
            "sbRenderPage": (Bytes, [HANDLE, *[c_char_p] * 4]),
        }
    )


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")


def _encode_json(value: object) -> bytes:
    # TOML has dates, which JSON lacks.
    return _encode(json.dumps(value, ensure_ascii=False, default=str))


def settings_error(settings: object) -> str:
    return native.to_text(_library().sbSettingsError(_encode_json(settings)))


def list_files(capture: Capture) -> list[str]:
    return list(json.loads(native.to_text(_library().sbCaptureFiles(capture))))


def set_policy(capture: Capture, settings: object, flags: object, comments: object) -> list[str]:
    """Returns what is wrong with any of the three."""
    request = _encode_json({"settings": settings, "flags": flags, "comments": comments})
    return list(json.loads(native.to_text(_library().sbCaptureSetPolicy(capture, request))))


def render(format: str, report: str) -> str:
    return native.to_text(_library().sbRender(_encode(format), _encode(report)))


def draw_model(capture: Capture | None, report: str) -> str:
    return native.to_text(_library().sbDrawModel(capture, _encode(report)))


def render_page(
    capture: Capture | None, report: str, text: str, title: str = "", picture: str = ""
) -> str:
    """With no title, a fragment for a notebook."""
    texts = map(_encode, (report, text, title, picture))
    return native.to_text(_library().sbRenderPage(capture, *texts))
