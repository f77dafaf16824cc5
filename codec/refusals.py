"""The ways in which every scene reader says no."""

from pathlib import Path
from typing import TypeVar

import msgspec

from ..splat.errors import InputError
from ..splat.io.memory import require_room

Document = TypeVar("Document")

_COPIES = 2  # decoding holds the result, and about as much again


def damaged(path: Path, cause: str) -> InputError:
    return InputError(path, cause, "Copy or export the file again.")


def too_new(path: Path, name: str, version: object, newest: int) -> InputError:
    return InputError(
        path,
        f"is {name} version {version}; the newest that can be read is {newest}.",
        "Update tilesplat, or export the scene in an older version or as PLY.",
    )


def require_bytes(path: Path, what: str, needed: int, actual: int) -> None:
    if actual < needed:
        raise damaged(
            path,
            f"is cut short, or its header is wrong: {what} would take {needed:,} bytes,"
            f" but it has {actual:,}.",
        )


def gaussian_bytes(degree: int) -> int:
    return 4 * (11 + 3 * (degree + 1) ** 2)


def require_memory(path: Path, count: int, degree: int) -> None:
    """For a reader that has no row in memory_needs.py."""
    require_room_for_claim(path, count, _COPIES * count * gaussian_bytes(degree))


def require_room_for_claim(path: Path, count: int, needed: float) -> None:
    """A few compressed bytes can stand for more Gaussians than any machine holds."""
    remedy = "If the file is not damaged, split the scene or use a larger machine."
    require_room(path, f"claims {count:,} Gaussians, which", needed, remedy)


def parse_json(path: Path, text: bytes | memoryview, shape: type[Document]) -> Document:
    """Checks types and limits too. Keys that `shape` does not have are ignored."""
    try:
        return msgspec.json.decode(bytes(text).removeprefix(b"\xef\xbb\xbf"), type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise damaged(path, f"has a JSON description that is not valid: {error}.") from error
