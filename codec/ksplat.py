"""GaussianSplats3D's .ksplat, for reading: sections of records, with positions in buckets."""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..splat.gaussians import Gaussians
from .checks import damaged, require_bytes, require_memory, too_new
from .interchange.arrays import GaussianArrays, from_colors, joined, log_of, logit

NAME = ".ksplat"

_HEADER_BYTES, _SECTION_BYTES = 4096, 1024
_HEADER = struct.Struct("<BB2xI8xIH14xff")
_SECTION = struct.Struct("<4IfH2xI4x2IH")
_TYPES = ("<f4", "<f4", "<f4"), ("<u2", "<f2", "<f2"), ("<u2", "<f2", "u1")  # position, shape, SH
_SH_RANGE = 1.5  # unless the header gives one


class _Section(NamedTuple):
    used: int
    room: int
    bucket_size: int
    buckets: int
    block_size: float
    bucket_bytes: int
    position_range: int
    full_buckets: int
    partial_buckets: int
    degree: int


def read(path: Path) -> Gaussians:
    require_memory(path, path.stat().st_size // 24, 0)  # the smallest record
    content = path.read_bytes()
    require_bytes(path, "a .ksplat header", _HEADER_BYTES, len(content))
    major, minor, sections, count, level, low, high = _HEADER.unpack_from(content)
    if level >= len(_TYPES) or (major, minor) == (0, 0):
        raise damaged(path, "is named .ksplat, but does not start as one does.")
    if major:
        raise too_new(path, NAME, f"{major}.{minor}", 0)
    offset = _HEADER_BYTES + sections * _SECTION_BYTES
    require_bytes(path, f"{sections:,} section headers", offset, len(content))
    parts = []
    for start in range(_HEADER_BYTES, offset, _SECTION_BYTES):
        section = _Section(*_SECTION.unpack_from(content, start))
        if section.degree > 3 or section.used > section.room:
            raise damaged(path, "has a section header that makes no sense.")
        record = _record(level, section.degree)
        first = offset + 4 * section.partial_buckets + section.bucket_bytes * section.buckets
        end = first + section.room * record.itemsize
        require_bytes(path, f"a section of {section.room:,} Gaussians", end, len(content))
        records = np.frombuffer(content, record, section.used, first)
        with np.errstate(over="ignore", invalid="ignore"):  # `finite` counts what overflows
            means = records["mean"].astype(np.float32)
            if level and section.used:
                means = _in_buckets(path, section, memoryview(content)[offset:first], means)
            parts.append(_rows(records, means, low or -_SH_RANGE, high or _SH_RANGE))
        offset = end
    if (found := sum(map(len, parts))) != count:
        raise damaged(path, f"claims {count:,} Gaussians, but its sections hold {found:,}.")
    return joined(parts).finite(path).gaussians()


def _record(level: int, degree: int) -> np.dtype:
    position, shape, sh = _TYPES[level]
    fields = [("mean", position, 3), ("scale", shape, 3), ("quat", shape, 4), ("rgba", "u1", 4)]
    return np.dtype([*fields, ("sh", sh, (3 * ((degree + 1) ** 2 - 1),))])


def _in_buckets(path: Path, section: _Section, table: memoryview, steps: np.ndarray) -> np.ndarray:
    """Returns absolute positions. `table` has the lengths of the partial buckets, and then every
    bucket's centre."""
    full, partial = section.full_buckets, section.partial_buckets
    if section.bucket_bytes != 12 or full + partial > section.buckets:
        raise damaged(path, "has a section whose buckets make no sense.")
    lengths = np.append(np.full(full, section.bucket_size), np.frombuffer(table, "<u4", partial))
    buckets = np.searchsorted(lengths.cumsum(), np.arange(section.used), "right")
    if buckets[-1] >= len(lengths):
        raise damaged(path, "has a section with more Gaussians than its buckets hold.")
    centres = np.frombuffer(table, "<f4", offset=4 * partial).reshape(-1, 3)
    middle = section.position_range or 32767
    return centres[buckets] + (steps - float(middle)) * (section.block_size / (2 * middle))


def _rows(records: np.ndarray, means: np.ndarray, low: float, high: float) -> GaussianArrays:
    rgba, higher = records["rgba"] / np.float32(255), records["sh"].astype(np.float32)
    if records["sh"].dtype == np.uint8:
        higher = low + higher * ((high - low) / 255)
    sh = [from_colors(rgba[:, None, :3])]
    for size in (3, 5, 7):  # degree by degree, and all red first within each
        band, higher = higher[:, : 3 * size], higher[:, 3 * size :]
        sh.append(band.reshape(len(records), 3, band.shape[1] // 3).transpose(0, 2, 1))
    quats = records["quat"].astype(np.float32)
    return GaussianArrays(means, quats, log_of(records["scale"]), logit(rgba[:, 3]), np.hstack(sh))
