"""The .tsvideo container: a signature, and then records.

Each record delimits and checks itself, so a reader can start before the end has arrived, and
resynchronise after damage.
"""

import io
import os
import struct
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np

from ...splat.errors import InputError
from ..checks import damaged, too_new

VERSION = 1
SIGNATURE = b"\x89TSVIDEO"
START = struct.Struct("<8sI")  # the signature and the version

DESCRIPTION, KEY, PREDICTED, INDEX = b"D", b"K", b"P", b"I"

_MARK = b"TSV"
_HEAD = struct.Struct("<3scIIII")  # mark, kind, number, count, size, the payload's CRC
HEAD_BYTES = _HEAD.size + 4  # and its own
_SEARCH_BYTES = 1 << 20
NAME = "a splat video"
DEFAULT_FPS = 30.0
FPS_RANGE = 0.001, 1000.0
_LAST_VERSION = 255  # a larger number is damage
DESCRIPTION_HEAD = struct.Struct("<dQ")  # frames a second, and the index's offset; then the notes
INDEX_ENTRY = np.dtype([("number", "<u4"), ("offset", "<u8")])  # of each key frame


def recognises(head: bytes) -> bool:
    return head.startswith(SIGNATURE)


@dataclass(frozen=True)
class Record:
    kind: bytes
    number: int  # of a frame; for the others, how many frames there are
    count: int  # of a frame's Gaussians
    size: int
    checksum: int
    offset: int

    @property
    def end(self) -> int:
        return self.offset + HEAD_BYTES + self.size

    def payload(self, file: BinaryIO, file_size: int) -> bytes | None:
        """Returns the payload, or None if it is cut short or damaged."""
        if self.end > file_size:
            return None
        file.seek(self.offset + HEAD_BYTES)
        data = file.read(self.size)
        return data if len(data) == self.size and zlib.crc32(data) == self.checksum else None

    def read_into(self, file: BinaryIO, room: memoryview) -> bool:
        """Reads the payload without testing its checksum, and returns whether it is all there."""
        file.seek(self.offset + HEAD_BYTES)
        return cast(io.RawIOBase, file).readinto(room) == self.size


def head_of(kind: bytes, number: int, count: int, size: int, checksum: int) -> bytes:
    head = _HEAD.pack(_MARK, kind, number, count, size, checksum)
    return head + zlib.crc32(head).to_bytes(4, "little")


def write_record(file: BinaryIO, kind: bytes, number: int, count: int, payload: bytes) -> None:
    file.write(head_of(kind, number, count, len(payload), zlib.crc32(payload)))
    file.write(payload)


def record_at(file: BinaryIO, offset: int) -> Record | None:
    file.seek(offset)
    return _parsed(file.read(HEAD_BYTES), offset)


def find_record(file: BinaryIO, offset: int) -> Record | None:
    """Returns the first record with an intact head at `offset` or after it."""
    if found := record_at(file, offset):
        return found
    while True:
        file.seek(offset)
        window = file.read(_SEARCH_BYTES + HEAD_BYTES)
        place = -1
        while (place := window.find(_MARK, place + 1)) >= 0:
            if found := _parsed(window[place : place + HEAD_BYTES], offset + place):
                return found
        if len(window) < _SEARCH_BYTES + HEAD_BYTES:
            return None
        offset += _SEARCH_BYTES


def record_after(file: BinaryIO, record: Record) -> Record | None:
    """Returns the next record. If it is not where it should be, bytes may be missing from this
    one's payload, so the search starts there."""
    return record_at(file, record.end) or find_record(file, record.offset + HEAD_BYTES)


def records_from(file: BinaryIO, offset: int) -> Iterator[Record]:
    record = find_record(file, offset)
    while record:
        yield record
        record = record_after(file, record)


def _parsed(head: bytes, offset: int) -> Record | None:
    body, checksum = head[: _HEAD.size], int.from_bytes(head[_HEAD.size :], "little")
    if len(head) < HEAD_BYTES or not head.startswith(_MARK) or zlib.crc32(body) != checksum:
        return None
    _, kind, number, count, size, payload_checksum = _HEAD.unpack(body)
    return Record(kind, number, count, size, payload_checksum, offset)


@dataclass(frozen=True, eq=False)
class Contents:
    frames: int
    fps: float
    notes: bytes | None  # None if both descriptions are lost
    keys: np.ndarray  # of INDEX_ENTRY, by number


def read_contents(path: Path, file: BinaryIO, size: int) -> Contents:
    """Reads what a file holds from its description and index, or else by walking its records."""
    start = file.read(START.size)
    signed = len(start) == START.size and recognises(start)
    if signed and VERSION < (version := START.unpack(start)[1]) <= _LAST_VERSION:
        raise too_new(path, NAME, version, VERSION)
    described = _description(file, size, record_at(file, START.size))
    if not (signed or described or path.suffix.lower() == ".tsvideo"):
        raise InputError(path, f"is not {NAME}.", "Give a .tsvideo, as encode-video writes.")
    if described and (keys := _index(file, size, described[1])) is not None:
        return Contents(described[0].frames, described[0].fps, described[0].notes, keys)

    key_offsets, frames = {}, 0
    for record in records_from(file, 0):
        if record.kind in (KEY, PREDICTED):
            frames = max(frames, record.number + 1)
        if record.kind == KEY:
            key_offsets[record.number] = record.offset
        described = described or _description(file, size, record)
    keys = np.array(sorted(key_offsets.items()), INDEX_ENTRY)
    if described:
        frames = described[0].frames or frames  # a writer that was killed had not counted them
        return Contents(frames, described[0].fps, described[0].notes, keys)
    if not frames:
        raise damaged(path, "is empty." if not size else "has no frame that can be read.")
    return Contents(frames, DEFAULT_FPS, None, keys)


def _description(file: BinaryIO, size: int, record: Record | None) -> tuple[Contents, int] | None:
    """Returns a description's contents, without key frames yet, and the offset of their index."""
    data = record and record.kind == DESCRIPTION and record.payload(file, size)
    if not (record and data and len(data) >= DESCRIPTION_HEAD.size):
        return None
    fps, index = DESCRIPTION_HEAD.unpack_from(data)
    if not (FPS_RANGE[0] <= fps <= FPS_RANGE[1]):
        return None
    notes = data[DESCRIPTION_HEAD.size :]
    return Contents(record.number, fps, notes, np.empty(0, INDEX_ENTRY)), index


def _index(file: BinaryIO, size: int, offset: int) -> np.ndarray | None:
    record = record_at(file, offset) if offset < size else None
    data = record.payload(file, size) if record and record.kind == INDEX else None
    if data is None or len(data) % INDEX_ENTRY.itemsize:
        return None
    keys = np.frombuffer(data, INDEX_ENTRY)
    rising = (keys["number"][1:] > keys["number"][:-1]).all()
    return keys if rising and (keys["offset"] < size).all() else None


def with_own_position(file: BinaryIO) -> BinaryIO:
    """Wraps a file so that it has its own position, which forked processes would otherwise share.

    It supports `seek` from the start, `readinto`, and `read` of a given size. It closes with
    `file`.
    """
    if sys.platform == "win32":  # which has neither pread nor fork
        return file
    return cast(BinaryIO, _PositionalFile(file))


class _PositionalFile(io.IOBase):
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._position = file, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        assert whence == os.SEEK_SET
        self._position = offset
        return offset

    def read(self, size: int) -> bytes:
        parts = []
        while size and (part := os.pread(self._file.fileno(), size, self._position)):
            parts.append(part)  # one call gives at most 2 GB
            self._position += len(part)
            size -= len(part)
        return b"".join(parts)

    def readinto(self, room: memoryview) -> int:
        done, descriptor = 0, self._file.fileno()
        while done < len(room) and (size := os.preadv(descriptor, [room[done:]], self._position)):
            self._position += size
            done += size
        return done
