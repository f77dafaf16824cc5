"""Checked cameras and tables, from layouts that store them as bare arrays."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from ..captures.lens import Lens, lens_model, make_lens
from ..captures.reconstruction import MAX_COORDINATE
from ..errors import InputError

_ROTATION_TOLERANCE = 0.02  # passes matrices printed to two decimals


def read_array(path: Path, key: str | None, columns: int, remedy: str) -> np.ndarray:
    """A table of at least so many columns, as float64: a .npy, or the `key` of a .npz."""
    try:
        if key is None:  # mapped, so that a header cannot claim more than the file holds
            table = np.array(np.load(path, mmap_mode="r"), np.float64)
        else:
            with np.load(path) as arrays:
                table = np.array(arrays[key], np.float64)
    except (
        ValueError,
        TypeError,
        KeyError,
        EOFError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(path, "is damaged, or holds no table of numbers.", remedy) from error
    if table.ndim != 2 or table.shape[1] < columns:
        raise InputError(path, f"holds an array of shape {table.shape}.", remedy)
    return table


def pinhole(
    source: Path,
    label: str,
    size: tuple[int, int],
    focal: tuple[float, float],
    centre: tuple[float, float],
) -> Lens:
    values = dict(zip(("fx", "fy", "cx", "cy"), map(float, (*focal, *centre)), strict=True))
    return make_lens(source, label, lens_model(source, label, "PINHOLE"), size, values)


def checked_pose(source: Path, label: str, pose: np.ndarray) -> np.ndarray:
    rotation = pose[:3, :3]
    if not (
        (np.abs(pose) < MAX_COORDINATE).all()
        and np.allclose(rotation @ rotation.T, np.eye(3), atol=_ROTATION_TOLERANCE)
        and np.linalg.det(rotation) > 0
        and np.allclose(pose[3], [0, 0, 0, 1])
    ):
        cause = f"{label} has a pose that is not a rotation and a shift."
        raise InputError(source, cause, "Correct it, or export it again.")
    return pose
