"""PlayCanvas's compressed PLY: 16 bytes a Gaussian, quantised within ranges shared by 256."""

import math
import re
from pathlib import Path

import numpy as np

from ..splat.errors import InputError
from ..splat.gaussians import SH_DC, Gaussians
from ..splat.ply_table import columns, field_names, is_ply, read_ply
from .ply import rest_names
from .ply_comments import apply_comments
from .splat_rows import SplatRows, logit

_CHUNK = 256
_PACKED = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]
_AXES = ["x", "y", "z"]
_SCALES = ["scale_x", "scale_y", "scale_z"]
_COLORS = ["r", "g", "b"]


def recognises(head: bytes) -> bool:
    header = head.partition(b"end_header")[0]
    return is_ply(head) and re.search(rb"[\r\n]element\s+chunk\s", header) is not None


def read(path: Path) -> Gaussians:
    ply = read_ply(path)
    chunks, vertices = (ply.tables.get(name, np.empty(0)) for name in ("chunk", "vertex"))
    count = len(vertices)
    _require(path, vertices, _PACKED)
    if len(chunks) * _CHUNK < count:
        raise _damaged(path, f"has {len(chunks):,} chunks, too few for {count:,} Gaussians.")

    def in_range(fractions: np.ndarray, names: list[str]) -> np.ndarray:
        bounds = [f"{end}_{name}" for end in ("min", "max") for name in names]
        _require(path, chunks, bounds)
        ranges = columns(chunks, bounds).repeat(_CHUNK, axis=0)[:count]
        with np.errstate(invalid="ignore", over="ignore"):
            return ranges[:, :3] + fractions * (ranges[:, 3:] - ranges[:, :3])

    position, rotation, scale, color = columns(vertices, _PACKED, np.uint32).T
    rgba = _unpack(color, 8, 8, 8, 8)
    # Older files have no colour ranges.
    rgb = in_range(rgba[:, :3], _COLORS) if "min_r" in field_names(chunks) else rgba[:, :3]
    sh = np.hstack([(rgb - 0.5) / SH_DC, _higher_sh(path, ply.tables.get("sh"), count)])
    rows = SplatRows(
        means=in_range(_unpack(position, 11, 10, 11), _AXES),
        quats=_quaternions(rotation),
        log_scales=in_range(_unpack(scale, 11, 10, 11), _SCALES),
        logit_opacities=logit(rgba[:, 3]),
        sh=sh.reshape(count, sh.shape[1] // 3, 3),
    )
    return apply_comments(path, rows.finite(path).gaussians(), ply.comments)


def _unpack(words: np.ndarray, *widths: int) -> np.ndarray:
    """Bit fields, the highest first, as fractions of their largest values."""
    fields, shift = [], sum(widths)
    for width in widths:
        shift -= width
        largest = (1 << width) - 1
        fields.append((words >> shift & largest).astype(np.float32) / largest)
    return np.stack(fields, axis=1)


def _quaternions(words: np.ndarray) -> np.ndarray:
    """The top two bits say which component is the largest, and left out."""
    smaller = (_unpack(words, 10, 10, 10) - 0.5) * math.sqrt(2)
    is_largest = (words >> 30)[:, None] == np.arange(4)
    quats = np.empty((len(words), 4), np.float32)
    quats[is_largest] = np.sqrt(np.maximum(0, 1 - np.square(smaller).sum(axis=1)))
    quats[~is_largest] = smaller.ravel()
    return quats


def _higher_sh(path: Path, table: np.ndarray | None, count: int) -> np.ndarray:
    if table is None:
        return np.empty((count, 0), np.float32)
    if len(table) != count:
        raise _damaged(path, f"has {len(table):,} sh rows for {count:,} Gaussians.")
    levels = (np.arange(256, dtype=np.float32) + 0.5) / 32 - 4
    levels[[0, -1]] = -4, 4
    return levels[columns(table, rest_names(path, table), np.uint8)]


def _require(path: Path, table: np.ndarray, names: list[str]) -> None:
    if missing := [name for name in names if name not in field_names(table)]:
        raise _damaged(path, f"is a compressed PLY that lacks {', '.join(missing)}.")


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(path, cause, "Export the scene again.")
