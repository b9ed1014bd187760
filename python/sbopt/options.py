"""Settings that the command line, the API and the environment all give."""

import os

DYNAMIC_SHAPES = "SB_DYNAMIC_SHAPES"


def parse_flag(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("true", "false", "1", "0"):
        raise ValueError(f"expected true or false, not '{text}'")
    return word in ("true", "1")


def use_dynamic_shapes(given: bool | None = None) -> bool:
    """What was given, or else what the environment says, or else True."""
    if given is not None:
        return given
    try:
        return parse_flag(os.environ.get(DYNAMIC_SHAPES, "").strip() or "true")
    except ValueError as error:
        raise ValueError(f"{DYNAMIC_SHAPES}: {error}") from None
