"""LLFF's poses_bounds.npy: a row for each photo, in the order of their names."""

import io
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from ...errors import InputError
from ...io.reading import read_bytes
from ..files import entries, first_file, photos_in, reduced_copies_note, scaled_folders
from ..lenses.models import Lens, lens_model, make_lens
from ..reconstruction import (
    MAX_COORDINATE,
    BadRecord,
    PosedPhoto,
    Reader,
    Reconstruction,
    world_to_camera,
)
from .colmap_points import find_source_points
from .point_cloud import find_point_cloud

POSES_BOUNDS = "poses_bounds.npy"
_REMEDY = "Export it again, or give the COLMAP model that it was made from."

Row = tuple[np.ndarray, Lens] | InputError  # a pose, world to camera, and a lens; or why not


def find(path: Path) -> Reader | None:
    """Returns a reader for a .npy file, or for a folder that holds poses_bounds.npy."""
    is_given = path.is_file() and path.suffix.lower() == ".npy"
    file = path if is_given else first_file(path, POSES_BOUNDS)
    return file and partial(read, file)


def read(path: Path, notes: list[str]) -> Reconstruction:
    cameras = read_cameras(path)
    found = {folder: photos_in(folder) for folder in scaled_folders(path.parent, "images")}
    for folder, files in found.items():
        if len(files) == len(cameras):
            if "_" in folder.name:
                notes.append(reduced_copies_note(folder))
            photos, bad = paired_rows(cameras, {file.name: file for file in files})
            root = path.parent
            points = find_source_points(root, photos, notes) or find_point_cloud([root], notes)
            return Reconstruction(path, root, photos, points, "LLFF", bad)
    if any(entry.suffix.lower() == ".mp4" for entry in entries(path.parent)) and not found:
        raise InputError(
            path, "holds the poses of videos, not of photos.", "Use train-video or load_footage."
        )
    counts = ", ".join(f"{folder.name}/ has {len(files)}" for folder, files in found.items())
    raise InputError(
        path,
        f"has {len(cameras)} poses, but {counts or 'there is no images/ beside it'}.",
        "It pairs them with the photos in name order, so images/ must hold exactly its photos.",
    )


def paired_rows(
    rows: Sequence[Row], files: Mapping[str, Path]
) -> tuple[list[PosedPhoto], list[BadRecord]]:
    """Pairs the rows in order with `files`, which maps names to paths."""
    photos, bad = [], []
    for row, (name, file) in zip(rows, files.items(), strict=True):
        if isinstance(row, InputError):
            bad.append(BadRecord(name, row))
        else:
            photos.append(PosedPhoto(name, file, *row))
    return photos, bad


def read_cameras(path: Path) -> list[Row]:
    content = read_bytes(path)
    try:
        table = parse_npy(content)
    except ValueError as error:
        raise InputError(path, f"is not a NumPy array of numbers: {error}.", _REMEDY) from error
    if table.ndim != 2 or table.shape[1] not in (15, 17):
        cause = f"holds numbers in the shape {table.shape}; expected rows of 17 numbers."
        raise InputError(path, cause, _REMEDY)
    cameras: list[Row] = []
    for index, row in enumerate(table[:, :15]):
        try:
            cameras.append(_camera(path, f"row {index}", row))
        except InputError as error:
            cameras.append(error)
    return cameras


def _camera(path: Path, label: str, row: np.ndarray) -> tuple[np.ndarray, Lens]:
    down, right, back, position, (height, width, focal) = row.reshape(3, 5).T
    finite = (np.abs(row) < MAX_COORDINATE).all()
    pose = world_to_camera(np.column_stack([right, down, -back]), position) if finite else None
    if pose is None:
        raise InputError(path, f"{label} is not a rotation and a position.", _REMEDY)
    values = {"f": float(focal), "cx": float(width) / 2, "cy": float(height) / 2}
    model = lens_model(path, label, "SIMPLE_PINHOLE")
    return pose, make_lens(path, label, model, (round(width), round(height)), values)


def parse_npy(content: bytes) -> np.ndarray:
    """Parses a .npy file as float64. Damage raises ValueError, and nothing is ever unpickled.

    numpy's own readers would allocate whatever a header claims.
    """
    file = io.BytesIO(content)
    is_old = npy.read_magic(file) == (1, 0)
    try:  # the header is parsed as Python
        header = npy.read_array_header_1_0(file) if is_old else npy.read_array_header_2_0(file)
    except (SyntaxError, TokenError, TypeError, IndexError, RecursionError) as error:
        raise ValueError("its header is damaged") from error
    shape, by_column, kind = header
    if kind.kind not in "fiu":
        raise ValueError(f"it holds {kind}")
    if any(isinstance(size, bool) for size in shape):  # numpy's check takes True for a size
        raise ValueError("its header is damaged")
    if not all(0 <= size <= len(content) for size in (*shape, math.prod(shape))):
        raise ValueError(f"it is too short for its shape {shape}")
    values = np.frombuffer(content, kind, math.prod(shape), file.tell())
    with np.errstate(all="ignore"):
        return values.astype(np.float64).reshape(shape, order="F" if by_column else "C")
