"""The errors that every scene reader raises, and the memory that reading and writing take."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from ..splat.errors import InputError
from ..splat.io.memory import require_room

Document = TypeVar("Document")

_COPIES = 2  # decoding holds the result, and about as much again


def damaged(path: Path, cause: str) -> InputError:
    """Returns the error for a file that is cut short or corrupt."""
    return InputError(path, cause, "Copy or export the file again.")


def too_new(path: Path, name: str, version: object, newest: int) -> InputError:
    return InputError(
        path,
        f"is {name} version {version}; the newest that can be read is {newest}.",
        "Update tilesplat, or export the scene in an older version or as PLY.",
    )


def require_bytes(path: Path, what: str, needed: int, actual: int) -> None:
    """Refuses a file that has fewer bytes than `what`, which its header describes, would take."""
    if actual < needed:
        raise damaged(
            path,
            f"is cut short, or its header is wrong: {what} would take {needed:,} bytes,"
            f" but it has {actual:,}.",
        )


def gaussian_bytes(degree: int) -> int:
    return 4 * (11 + 3 * (degree + 1) ** 2)


def require_memory(path: Path, count: int, degree: int) -> None:
    """Refuses a count that would not fit in memory, for a format with no row in `READING`."""
    require_room_for_claim(path, count, _COPIES * count * gaussian_bytes(degree))


def require_room_for_claim(path: Path, count: int, needed: float) -> None:
    """Refuses a count before allocating: a few compressed bytes can claim any number."""
    remedy = "If the file is not damaged, split the scene or use a larger machine."
    require_room(path, f"claims {count:,} Gaussians, which", needed, remedy)


def parse_json(path: Path, text: bytes | memoryview, shape: type[Document]) -> Document:
    """Parses UTF-8 JSON into `shape`, checking types and limits. Unknown keys are ignored."""
    try:
        return msgspec.json.decode(str(text, "utf-8-sig"), type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise damaged(path, f"has a JSON description that is not valid: {error}.") from error


@dataclass(frozen=True)
class Need:
    """A model of peak memory, the scene's own floats included."""

    copies: float  # of the scene's floats
    more_bytes: int  # for each Gaussian, whatever the degree
    fixed_bytes: float = 0  # once, whatever the count

    def of(self, count: int, degree: int) -> float:
        return count * (self.copies * gaussian_bytes(degree) + self.more_bytes) + self.fixed_bytes


# By the formats' names. Fitted to the peaks of resident memory at SH degrees 0 and 3, rounded up.
READING = {
    "PLY": Need(1, 0),
    "compressed PLY": Need(1.9, 100),
    "SPZ": Need(2.4, 50),
    "SOG": Need(1.25, 70),
    "glTF": Need(2.9, 50),
    ".splat": Need(1, 70),
    ".tsplat": Need(1.1, 90),
}
WRITING = {
    "PLY": Need(1, 0),
    "compressed PLY": Need(1.3, 260),
    "SPZ": Need(3.3, 110),
    "SOG": Need(1.3, 230, fixed_bytes=150e6),
    "glTF": Need(2, 120),
    ".splat": Need(1, 150),
    ".tsplat": Need(1.15, 410),
}
_COMPARING = Need(2, 150)  # two scenes, and the drawing of one


def require_room_to_read(path: Path, name: str, count: int, degree: int) -> None:
    require_room_for_claim(path, count, READING[name].of(count, degree))


def require_room_to_write(path: Path, name: str, count: int, degree: int) -> None:
    remedy = "Write .ply, drop view-dependent colour, or use a larger machine."
    require_room(path, f"coding {count:,} Gaussians", WRITING[name].of(count, degree), remedy)


def require_room_to_convert(path: Path, name: str, count: int, degree: int) -> None:
    """Refuses a scene that cannot be written, read back beside its source, and drawn, in memory."""
    beside = Need(READING[name].copies + 1, READING[name].more_bytes)
    needed = max(need.of(count, degree) for need in (WRITING[name], beside, _COMPARING))
    remedy = "Split the scene, or use a larger machine."
    require_room(path, f"converting {count:,} Gaussians", needed, remedy)
