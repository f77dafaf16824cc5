"""The table of scene formats. Files are read by their content and written by their name."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..splat.errors import InputError
from ..splat.gaussians import Gaussians
from ..splat.ply_table import MAX_HEADER_BYTES
from ..splat.scene import Scene
from . import compressed_ply, ply


@dataclass(frozen=True)
class SceneFormat:
    suffix: str
    recognises: Callable[[bytes], bool]  # given the start of a file
    read: Callable[[Path], Gaussians]
    write: Callable[[Path, Gaussians], None] | None = None


# The first match wins, so a special case goes before its general form.
FORMATS = (
    SceneFormat(".compressed.ply", compressed_ply.recognises, compressed_ply.read),
    SceneFormat(".ply", ply.recognises, ply.read, ply.write),
)


def read_scene(path: str | os.PathLike[str]) -> Gaussians:
    """Reads a scene as float32 CPU tensors. Bad input raises InputError."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            head = file.read(MAX_HEADER_BYTES)
    except OSError as error:
        raise InputError(
            path, f"cannot be read: {error.strerror}.", "Give the path of a scene file."
        ) from error
    for scene_format in FORMATS:
        if scene_format.recognises(head):
            return scene_format.read(path)
    if not head:
        raise InputError(path, "is empty.", "Copy or export the file again.")
    readable = " or ".join(scene_format.suffix for scene_format in FORMATS)
    raise InputError(
        path,
        f"its content is not in a supported scene format ({readable}).",
        "Convert it to PLY, for example with PlayCanvas's splat-transform.",
    )


def open_scene(path: str | os.PathLike[str]) -> Scene:
    """Reads a scene in the form that is best for drawing."""
    return read_scene(path)


def write_scene(path: str | os.PathLike[str], gaussians: Gaussians) -> None:
    """Writes a scene in the format that its extension names, replacing any file atomically."""
    path = Path(path)
    named = next((f for f in FORMATS if path.name.lower().endswith(f.suffix)), None)
    if named is None or named.write is None:
        suffix = named.suffix if named else path.suffix or "files without an extension"
        writable = " or ".join(f.suffix for f in FORMATS if f.write)
        raise InputError(
            path, f"writing {suffix} is not supported.", f"Use the extension {writable}."
        )
    named.write(path, gaussians)
