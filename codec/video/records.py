"""A .tsvideo is a signature and then records. Each delimits and checks itself, so a reader can
start before the end has arrived, and find its way again after damage."""

import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, cast

VERSION = 1
SIGNATURE = b"\x89TSVIDEO"
START = struct.Struct("<8sI")  # the signature and the version

DESCRIPTION, KEY, PREDICTED, INDEX = b"D", b"K", b"P", b"I"

_MARK = b"TSV"
_HEAD = struct.Struct("<3scIIII")  # mark, kind, number, count, size, the payload's CRC
HEAD_BYTES = _HEAD.size + 4  # and its own
_SEARCH_BYTES = 1 << 20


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
        """None if it is cut short or damaged."""
        if self.end > file_size:
            return None
        file.seek(self.offset + HEAD_BYTES)
        data = file.read(self.size)
        return data if len(data) == self.size and zlib.crc32(data) == self.checksum else None

    def read_into(self, file: BinaryIO, room: memoryview) -> bool:
        """Whether the payload was all there. Its checksum is left to the caller."""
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
    """The first whose head is whole, at `offset` or after it."""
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
    """If it is not where it should be, bytes may be missing from the payload before it."""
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
