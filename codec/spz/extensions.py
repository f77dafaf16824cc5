"""What a file says of its axes, and our notes on what else a scene carries."""

import struct
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from ...splat.errors import InputError
from ...splat.transform import axis_signs
from ..interchange.splat_rows import note
from ..refusals import parse_json
from .container import Packed

STANDARD_AXES = "RUB"  # the specification's, and all that Niantic's library knows by default

_AXES, _OURS = 0xADBE0003, 0x54530001  # "TS"
_NUMBERED_AXES = (STANDARD_AXES, "LDB", "RDB", "LUB", "RUB", "LDF", "RDF", "LUF", "RUF")


class Notes(msgspec.Struct, omit_defaults=True):
    unit: Annotated[float, msgspec.Meta(ge=1e-60, le=1e60)] = 1.0  # multiplies stored lengths
    comments: tuple[str, ...] = ()  # as in PLY, in the stored axes and unit


def axes_matrix(axes: str) -> np.ndarray:
    try:
        return axis_signs(axes)
    except ValueError as error:
        raise InputError("--spz-axes", f"{error}.", "The usual ones are RDF and RUB.") from error


def states_axes(packed: Packed) -> bool:
    return any(packed.extensions.get(_AXES, b"")[:4]) or packed.gzip_note is not None


def stated_axes(path: Path, packed: Packed) -> str:
    """Warns if the file does not say, since nothing in the numbers can tell."""
    number = int.from_bytes(packed.extensions.get(_AXES, b"")[:4], "little")
    if not states_axes(packed):
        note(
            path,
            f"does not state its axes, so SPZ's standard {STANDARD_AXES} was assumed. Spark,"
            " SuperSplat and splat-transform write RDF: if it is upside down, convert it with"
            ' convert-scene --spz-axes RDF, or read it with spz_axes="RDF".',
        )
    if number >= len(_NUMBERED_AXES):
        raise InputError(
            path,
            f"is stored in coordinate system number {number}, which is not supported.",
            "Export it with RDF or RUB axes, or read it as it is with spz_axes RDF.",
        )
    return _NUMBERED_AXES[number]


def stated_notes(path: Path, packed: Packed) -> Notes:
    return parse_json(path, packed.extensions.get(_OURS) or packed.gzip_note or b"{}", Notes)


def stating(axes: str, notes: Notes, has_origin: bool) -> tuple[dict[int, bytes], bytes | None]:
    """The extensions, and the note for the gzip header.

    Babylon.js takes the flag for extensions to mean antialiasing. So there are none unless the
    stored positions need them to be understood, which other readers should get the chance to see.
    """
    text = msgspec.json.encode(notes)
    if axes.upper() == STANDARD_AXES and notes.unit == 1 and not has_origin:
        return {}, text
    extensions = {_AXES: struct.pack("<I", _NUMBERED_AXES.index(axes.upper(), 1))}
    return extensions if notes == Notes() else extensions | {_OURS: text}, None
