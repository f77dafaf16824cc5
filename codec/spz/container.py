"""The header, the arrays and the extensions: in one gzip stream, or from version 4 in zstd."""

import gzip
import struct
import zlib
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import zstandard

from ...splat.errors import InputError
from ...splat.io.atomic import atomic_file
from ..memory_needs import require_room_to_read
from ..refusals import damaged, require_bytes, too_new
from .gzip_note import header_with, read_note

NAME = "SPZ"
COLOR_UNIT = 0.15  # a byte's 0..1 is 0.5 plus this times the base SH coefficient
MIN_LOG_SCALE, LOG_SCALE_STEP = -10, 1 / 16
MAX_FRACTION_BITS = 30  # readers compute 1 << bits in 32-bit integers

_MAGIC, _GZIP = b"NGSP", b"\x1f\x8b"
_HEADER = struct.Struct("<4sIIBBBB")
_NEWEST = 4
_ANTIALIASED, _EXTENDED, _SPARK_TREE = 1, 2, 128
_BEST_GZIP_RATIO = 1032
_MAX_EXTENSION_BYTES = 1 << 26
_PIECE = 1 << 20
_GZIP_FORMAT = 31  # zlib's name for it


@dataclass(frozen=True, eq=False)
class Packed:
    version: int
    fraction_bits: int
    antialiased: bool
    arrays: list[np.ndarray]  # positions, alphas, colours, scales, rotations, SH: [N, bytes] each
    extensions: dict[int, bytes]
    gzip_note: bytes | None = None


def recognises(head: bytes) -> bool:
    try:
        inflated = (
            zlib.decompressobj(_GZIP_FORMAT).decompress(head, 4) if head[:2] == _GZIP else head
        )
    except zlib.error:
        return False
    return inflated.startswith(_MAGIC)


def load(path: Path) -> Packed:
    with path.open("rb") as file:
        zipped = file.read(2) == _GZIP
        file.seek(0)
        note = read_note(path, file) if zipped else None
        file.seek(0)
        try:
            with gzip.open(file) if zipped else file as stream:
                packed = _load(path, stream, zipped)  # type: ignore[arg-type]
        except (EOFError, zlib.error, gzip.BadGzipFile, zstandard.ZstdError) as error:
            raise damaged(path, f"is cut short or damaged: {error}.") from error
    return replace(packed, gzip_note=note)


def save(path: Path, packed: Packed) -> None:
    """Versions up to 3."""
    count, rest = packed.arrays[-1].shape
    flags = _ANTIALIASED * packed.antialiased | _EXTENDED * bool(packed.extensions)
    degree = round((rest / 3 + 1) ** 0.5) - 1
    header = _HEADER.pack(_MAGIC, packed.version, count, degree, packed.fraction_bits, flags, 0)
    records = [
        struct.pack("<II", kind, len(data)) + data for kind, data in packed.extensions.items()
    ]
    # The arrays are too noisy for long matches: looking only for runs is six times as quick as
    # gzip's default, for 5% more bytes.
    deflate = zlib.compressobj(wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)
    checksum = size = 0
    with atomic_file(path) as file:
        file.write(header_with(packed.gzip_note or b"{}"))
        for part in chain([header], (array.tobytes() for array in packed.arrays), records):
            checksum, size = zlib.crc32(part, checksum), size + len(part)
            file.write(deflate.compress(part))
        file.write(deflate.flush() + struct.pack("<II", checksum, size % (1 << 32)))


def _load(path: Path, file: BinaryIO, zipped: bool) -> Packed:
    _, version, count, degree, bits, flags, streams = _HEADER.unpack(
        _take(path, file, _HEADER.size)
    )
    if version > _NEWEST:
        raise too_new(path, NAME, version, _NEWEST)
    if version < 1 or degree > 4 or bits > MAX_FRACTION_BITS or (zipped and version == 4):
        raise damaged(path, "has an SPZ header that makes no sense.")
    if flags & _SPARK_TREE:
        cause = "is an SPZ with Spark's levels of detail, which cannot be read."
        raise InputError(path, cause, "Give the scene that it was built from.")
    widths = [6 if version == 1 else 9, 1, 3, 3, 3 if version < 3 else 4, 3 * degree * (degree + 2)]
    sizes, size = [count * width for width in widths], path.stat().st_size
    if version == 4:
        extensions, lengths = _contents(path, file, streams, sizes, size)
        require_room_to_read(path, NAME, count, degree)
        arrays = [_inflated(path, file.read(n), raw) for n, raw in zip(lengths, sizes, strict=True)]
    else:
        least = (_HEADER.size + sum(sizes)) // (_BEST_GZIP_RATIO if zipped else 1)
        require_bytes(path, f"{count:,} Gaussians", least, size)
        require_room_to_read(path, NAME, count, degree)
        arrays = [_take(path, file, raw) for raw in sizes]
        limit = _MAX_EXTENSION_BYTES if flags & _EXTENDED else 0
        # Reaching the end is also what has gzip test its checksum.
        if len(extensions := _up_to(file, limit + 1)) > limit:
            raise damaged(path, f"holds more than the {count:,} Gaussians that it states.")
    return Packed(
        version,
        bits,
        bool(flags & _ANTIALIASED),
        [np.frombuffer(a, np.uint8).reshape(count, w) for a, w in zip(arrays, widths, strict=True)],
        _records(path, extensions) if flags & _EXTENDED else {},
    )


def _contents(
    path: Path, file: BinaryIO, streams: int, sizes: list[int], size: int
) -> tuple[bytearray, list[int]]:
    """Version 4's extensions, and each array's compressed size. Leaves `file` at the first."""
    (start,) = struct.unpack("<I12x", _take(path, file, 16))
    require_bytes(path, "its table of contents", start + 16 * streams, size)
    if start < file.tell():
        raise damaged(path, "has a table of contents that lies inside its header.")
    extensions = _take(path, file, start - file.tell())
    table = [pair for pair in struct.iter_unpack("<QQ", _take(path, file, 16 * streams)) if pair[1]]
    if [raw for _, raw in table] != [raw for raw in sizes if raw]:
        raise damaged(path, "has a table of contents that does not fit its number of Gaussians.")
    require_bytes(path, "its arrays", file.tell() + sum(length for length, _ in table), size)
    return extensions, [length for length, _ in table] + [0] * (len(sizes) - len(table))


def _inflated(path: Path, frames: bytes, size: int) -> bytearray:
    # The last array may be followed by frames that are there to be skipped.
    with zstandard.ZstdDecompressor().stream_reader(frames, read_across_frames=True) as stream:
        content = _take(path, stream, size)
        if stream.read(1):
            raise damaged(path, f"has an array that inflates past its stated {size:,} bytes.")
    return content


def _take(path: Path, stream: BinaryIO, size: int) -> bytearray:
    if len(content := _up_to(stream, size)) < size:
        raise damaged(path, f"is cut short: a part has {len(content):,} of {size:,} bytes.")
    return content


def _up_to(stream: BinaryIO, size: int) -> bytearray:
    """Piece by piece, so that memory follows what is there and not what is claimed."""
    content = bytearray()
    while len(content) < size and (piece := stream.read(min(size - len(content), _PIECE))):
        content += piece
    return content


def _records(path: Path, content: bytearray) -> dict[int, bytes]:
    records, start = {}, 0
    while start + 8 <= len(content):
        kind, length = struct.unpack_from("<II", content, start)
        if not kind:  # padding
            break
        start += 8 + length
        if start > len(content):
            raise damaged(path, "has an extension that is cut short.")
        records[kind] = bytes(content[start - length : start])
    return records
