"""A note in gzip's own header. No SPZ reader sees it, so it needs no flag in the SPZ header."""

import struct
import zlib
from pathlib import Path
from typing import BinaryIO

from ..refusals import damaged

_HAS_EXTRA, _UNKNOWN_SYSTEM = 4, 255
_HEADER = struct.Struct("<3sBIBBH")  # RFC 1952's, with the length of the extra field
_SUBFIELD = struct.Struct("<2sH")
_OURS = b"TS"
_CHECKSUM_BYTES = 4  # gzip's own covers only what is compressed


def header_with(note: bytes) -> bytes:
    """What comes before the deflate stream."""
    content = _checksum(note) + note
    extra = _SUBFIELD.pack(_OURS, len(content)) + content
    return _HEADER.pack(b"\x1f\x8b\x08", _HAS_EXTRA, 0, 0, _UNKNOWN_SYSTEM, len(extra)) + extra


def read_note(path: Path, file: BinaryIO) -> bytes | None:
    """From the start of a gzip file."""
    _, flags, *_, length = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
    extra = file.read(length) if flags & _HAS_EXTRA else b""
    while len(extra) >= _SUBFIELD.size:
        owner, size = _SUBFIELD.unpack_from(extra)
        content, extra = extra[_SUBFIELD.size :][:size], extra[_SUBFIELD.size + size :]
        if owner == _OURS:
            note = content[_CHECKSUM_BYTES:]
            if content[:_CHECKSUM_BYTES] != _checksum(note):
                raise damaged(path, "has a note in its gzip header that fails its checksum.")
            return note
    return None


def _checksum(note: bytes) -> bytes:
    return zlib.crc32(note).to_bytes(_CHECKSUM_BYTES, "little")
