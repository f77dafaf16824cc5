"""`--frames A:B`."""

import re

from ...splat.errors import InputError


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
