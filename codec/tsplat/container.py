"""The .tsplat file: a header, a table of chunks, and the chunks. docs/tsplat.md specifies it."""

import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...raster.packed import GROUP
from ...raster.records import MAX_SH_DEGREE
from ...splat.errors import InputError
from ..checks import damaged, require_bytes, too_new
from .planes import BC1, BC7, MAX_GROUP_TEXTURES, Planes, Symbols, Textures

NAME = ".tsplat"
MAGIC = b"TSPLAT\r\n"
VERSION = 1
MAX_CHUNK = 1 << 16
MAX_GAUSSIANS = (1 << 30) - GROUP

# The magic, the version, a checksum of the rest up to the first chunk, the degree, the number of
# chunks, and the size of the notes.
_HEAD = struct.Struct("<8s5I")
_CHECKED_FROM = 16
_COUNTS = "size", "checksum", "inflated", "count", "bc1", "bc7"
ENTRY = np.dtype([*((name, "<u4") for name in _COUNTS), ("bounds", "<f4", (2, 3))])
# More than a group and a texture can inflate to.
_GROUP_BYTES, _TEXTURE_BYTES = 40 * GROUP, 400


@dataclass(frozen=True, eq=False)
class Chunk:
    count: int
    symbols: Symbols
    textures: Textures


@dataclass(frozen=True, eq=False)
class StoredChunk:
    chunk: Chunk
    stream: bytes
    inflated: int

    def entry(self) -> tuple[Any, ...]:
        chunk = self.chunk
        means = chunk.symbols.means[:, : chunk.count]
        sizes = len(self.stream), zlib.crc32(self.stream), self.inflated, chunk.count
        counts = chunk.textures.count_of(BC1), chunk.textures.count_of(BC7)
        return *sizes, *counts, (means.min(1), means.max(1))


@dataclass(frozen=True, eq=False)
class Header:
    sh_degree: int
    notes: bytes
    table: np.ndarray  # of ENTRY

    @property
    def count(self) -> int:
        return int(self.table["count"].sum(dtype=np.int64))

    def encoded(self) -> bytes:
        sizes = struct.pack("<3I", self.sh_degree, len(self.table), len(self.notes))
        checked = sizes + self.notes + self.table.tobytes()
        return MAGIC + struct.pack("<II", VERSION, zlib.crc32(checked)) + checked


def header_size(notes_size: int, chunks: int) -> int:
    return _HEAD.size + notes_size + chunks * ENTRY.itemsize


def file_bytes(sh_degree: int, notes: bytes, chunks: Sequence[StoredChunk]) -> list[bytes]:
    table = np.array([chunk.entry() for chunk in chunks], ENTRY)
    return [Header(sh_degree, notes, table).encoded(), *(chunk.stream for chunk in chunks)]


def read_header(path: Path, file: BinaryIO) -> Header:
    """Reads the header, and checks every size against the file's before anything is allocated."""
    actual = os.fstat(file.fileno()).st_size
    head = file.read(_HEAD.size)
    require_bytes(path, "its header", _HEAD.size, actual)
    _, version, checksum, degree, chunks, notes_size = _HEAD.unpack(head)
    if version > VERSION:
        raise too_new(path, NAME, version, VERSION)
    size = header_size(notes_size, chunks)
    require_bytes(path, "its header", size, actual)
    rest = file.read(size - _HEAD.size)
    if zlib.crc32(rest, zlib.crc32(head[_CHECKED_FROM:])) != checksum:
        raise _damaged(path, "its header fails its checksum")
    header = Header(degree, rest[:notes_size], np.frombuffer(rest, ENTRY, chunks, notes_size))
    if version < 1 or degree > MAX_SH_DEGREE or not _is_possible(header):
        raise _damaged(path, "its header cannot be right")
    stated = size + int(header.table["size"].sum(dtype=np.int64))
    require_bytes(path, f"{header.count:,} Gaussians", stated, actual)
    if actual > stated:
        raise _damaged(path, f"it has {actual:,} bytes, and its header accounts for {stated:,}")
    return header


def streams(path: Path, file: BinaryIO, header: Header) -> Iterator[bytes]:
    for index, entry in enumerate(header.table):
        stream = file.read(entry["size"])
        if zlib.crc32(stream) != entry["checksum"]:
            raise _damaged(path, f"chunk {index} fails its checksum")
        yield stream


def decode_chunk(path: Path, header: Header, index: int, stream: bytes) -> Chunk:
    entry = header.table[index]
    groups = -(-int(entry["count"]) // GROUP)
    try:
        planes = Planes(stream, int(entry["inflated"]))
        symbols = Symbols.read(planes, groups)
        textures = Textures.read(planes, groups, header.sh_degree * (header.sh_degree + 2))
        planes.close()
        if not np.isfinite(symbols.means).all():
            raise ValueError("has a position that is not finite")
        if (textures.count_of(BC1), textures.count_of(BC7)) != (entry["bc1"], entry["bc7"]):
            raise ValueError("has other textures than the header says")
    except ValueError as error:
        raise _damaged(path, f"chunk {index} {error}") from error
    return Chunk(int(entry["count"]), symbols, textures)


def least_size(count: Any, textures: Any) -> Any:
    """Returns a chunk's least allowed size, which bounds the memory that a file can claim."""
    return count + 8 * textures


def _damaged(path: Path, cause: str) -> InputError:
    return damaged(path, f"is damaged: {cause}.")


def _is_possible(header: Header) -> bool:
    size, inflated, count, bc1, bc7 = (
        header.table[name].astype(np.int64) for name in ("size", "inflated", "count", "bc1", "bc7")
    )
    groups, textures = -(-count // GROUP), bc1 + bc7
    sound = (count > 0) & (count <= MAX_CHUNK) & (textures <= groups * MAX_GROUP_TEXTURES)
    sound &= size >= least_size(count, textures)
    sound &= inflated <= groups * _GROUP_BYTES + textures * _TEXTURE_BYTES
    return bool(sound.all()) and not (count[:-1] % GROUP).any() and header.count <= MAX_GAUSSIANS
