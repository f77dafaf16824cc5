"""What a .tsvideo holds and where: from its description and index, or else by walking it."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ...splat.errors import InputError
from ..refusals import damaged, too_new
from . import records
from .records import DESCRIPTION, INDEX, KEY, PREDICTED, START, Record

NAME = "a splat video"
DEFAULT_FPS = 30.0
FPS_RANGE = 0.001, 1000.0
_LAST_VERSION = 255  # a larger number is damage

DESCRIPTION_HEAD = struct.Struct("<dQ")  # frames a second, and the index's offset; then the notes
INDEX_ENTRY = np.dtype([("number", "<u4"), ("offset", "<u8")])  # of each key frame


@dataclass(frozen=True, eq=False)
class Contents:
    frames: int
    fps: float
    notes: bytes | None  # None if both descriptions are lost
    keys: np.ndarray  # of INDEX_ENTRY, by number


def checked_fps(fps: float) -> float:
    if not FPS_RANGE[0] <= fps <= FPS_RANGE[1]:
        remedy = "Give a number of frames a second from {:g} to {:,g}.".format(*FPS_RANGE)
        raise InputError("--fps", f"{fps} is out of range.", remedy)
    return float(fps)


def read_contents(path: Path, file: BinaryIO, size: int) -> Contents:
    start = file.read(START.size)
    signed = len(start) == START.size and records.recognises(start)
    if signed and records.VERSION < (version := START.unpack(start)[1]) <= _LAST_VERSION:
        raise too_new(path, NAME, version, records.VERSION)
    described = _description(file, size, records.record_at(file, START.size))
    if not (signed or described or path.suffix.lower() == ".tsvideo"):
        raise InputError(path, f"is not {NAME}.", "Give a .tsvideo, as encode-video writes.")
    if described and (keys := _index(file, size, described[1])) is not None:
        return Contents(described[0].frames, described[0].fps, described[0].notes, keys)

    found, frames = {}, 0
    for record in records.records_from(file, 0):
        if record.kind in (KEY, PREDICTED):
            frames = max(frames, record.number + 1)
        if record.kind == KEY:
            found[record.number] = record.offset
        described = described or _description(file, size, record)
    keys = np.array(sorted(found.items()), INDEX_ENTRY)
    if described:
        frames = described[0].frames or frames  # a writer that was killed had not counted them
        return Contents(frames, described[0].fps, described[0].notes, keys)
    if not frames:
        raise damaged(path, "is empty." if not size else "has no frame that can be read.")
    return Contents(frames, DEFAULT_FPS, None, keys)


def _description(file: BinaryIO, size: int, record: Record | None) -> tuple[Contents, int] | None:
    """With no keys yet, and where they are."""
    data = record and record.kind == DESCRIPTION and record.payload(file, size)
    if not (record and data and len(data) >= DESCRIPTION_HEAD.size):
        return None
    fps, index = DESCRIPTION_HEAD.unpack_from(data)
    if not (math.isfinite(fps) and FPS_RANGE[0] <= fps <= FPS_RANGE[1]):
        return None
    notes = data[DESCRIPTION_HEAD.size :]
    return Contents(record.number, fps, notes, np.empty(0, INDEX_ENTRY)), index


def _index(file: BinaryIO, size: int, offset: int) -> np.ndarray | None:
    record = records.record_at(file, offset) if offset < size else None
    data = record.payload(file, size) if record and record.kind == INDEX else None
    if data is None or len(data) % INDEX_ENTRY.itemsize:
        return None
    keys = np.frombuffer(data, INDEX_ENTRY)
    rising = (keys["number"][1:] > keys["number"][:-1]).all()
    return keys if rising and (keys["offset"] < size).all() else None
