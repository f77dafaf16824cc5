"""The extension that names the stored axes, and our own, for what else a scene carries."""

import struct
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from ...splat.errors import InputError
from ...splat.transform import axis_signs
from ..refusals import parse_json

# The specification says RUB, but splat-transform and others take the numbers to be PLY's. So we
# write PLY's axes and say so, which is right for them and for readers of the extension.
UNSTATED_AXES, WRITTEN_AXES = "RUB", "RDF"

_AXES, _OURS = 0xADBE0003, 0x54530001  # "TS"
_NUMBERED_AXES = (UNSTATED_AXES, "LDB", "RDB", "LUB", "RUB", "LDF", "RDF", "LUF", "RUF")


class Notes(msgspec.Struct, omit_defaults=True):
    unit: Annotated[float, msgspec.Meta(ge=1e-60, le=1e60)] = 1.0  # multiplies stored lengths
    comments: tuple[str, ...] = ()  # as in PLY, in the stored axes and unit


def axes_matrix(axes: str) -> np.ndarray:
    try:
        return axis_signs(axes)
    except ValueError as error:
        raise InputError("--spz-axes", f"{error}.", "The usual ones are RDF and RUB.") from error


def stated_axes(path: Path, extensions: dict[int, bytes]) -> str:
    number = int.from_bytes(extensions.get(_AXES, b"")[:4], "little")
    if number >= len(_NUMBERED_AXES):
        raise InputError(
            path,
            f"is stored in coordinate system number {number}, which is not supported.",
            "Export it with RDF or RUB axes, or read it as it is with spz_axes RDF.",
        )
    return _NUMBERED_AXES[number]


def stated_notes(path: Path, extensions: dict[int, bytes]) -> Notes:
    return parse_json(path, extensions.get(_OURS, b"{}"), Notes)


def stating(axes: str, notes: Notes) -> dict[int, bytes]:
    extensions = {_AXES: struct.pack("<I", _NUMBERED_AXES.index(axes.upper(), 1))}
    return extensions if notes == Notes() else extensions | {_OURS: msgspec.json.encode(notes)}
