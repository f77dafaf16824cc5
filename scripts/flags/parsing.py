"""Parsing the values of `--up`, `--background` and `--frames`."""

import math
import re

from ...splat.errors import InputError

Vector = tuple[float, float, float]

COLORS = {"black": (0.0, 0.0, 0.0), "white": (1.0, 1.0, 1.0)}


def parse_background(text: str) -> Vector:
    return COLORS.get(text.lower()) or _three("--background", text, "black, white or 0.5,0.5,0.5")


def parse_up(text: str) -> Vector:
    axis = text.lower().lstrip("+-")
    if axis in ("x", "y", "z"):
        sign = -1.0 if text.startswith("-") else 1.0
        x, y, z = (sign if name == axis else 0.0 for name in "xyz")
    else:
        x, y, z = _three("--up", text, "z, -y or 0,0.6,0.8")
    if not (length := math.hypot(x, y, z)):
        raise InputError("--up", f"{text!r} has no direction.", "Give a vector that is not zero.")
    return x / length, y / length, z / length


def _three(flag: str, text: str, examples: str) -> Vector:
    try:
        x, y, z = map(float, text.split(","))
        if math.isfinite(x + y + z):
            return x, y, z
    except ValueError:
        pass
    raise InputError(flag, f"{text!r} is not understood.", f"Write it like {examples}.")


def parse_frames(text: str) -> slice:
    """Reads A:B. B is excluded, and either end may be left out."""
    if not (found := re.fullmatch(r"\s*([0-9]{0,12})\s*:\s*([0-9]{0,12})\s*", text)):
        remedy = "Write it like 10:20, which is frames 10 to 19. Either end may be left out."
        raise InputError("--frames", f"{text!r} is not understood.", remedy)
    start, stop = (int(end) if end else None for end in found.groups())
    if stop is not None and stop <= (start or 0):
        remedy = (
            f"The end is excluded: frame {start or 0} alone is {start or 0}:{(start or 0) + 1}."
        )
        raise InputError("--frames", f"{text} holds no frame.", remedy)
    return slice(start, stop)
