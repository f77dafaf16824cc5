"""Numbers as planes of bytes, which deflate codes well: each plane gets its own Huffman table."""

import zlib

import numpy as np

_RAW_DEFLATE = -15
_LAST_BLOCK = b"\x03\x00"
_EMPTY_BLOCK = b"\x00\x00\x00\xff\xff"
_RUNNY = 0.75  # of a plane's bytes being zero: past this, runs beat a bit for each byte


def deflated(planes: list[np.ndarray]) -> bytes:
    """Part of a deflate stream. Parts join end to end, and `finished` closes them."""
    parts = []
    for plane in planes:
        if plane.size:
            runny = np.count_nonzero(plane) < (1 - _RUNNY) * plane.size or np.ptp(plane) == 0
            strategy = zlib.Z_RLE if runny else zlib.Z_HUFFMAN_ONLY
            coder = zlib.compressobj(6, zlib.DEFLATED, _RAW_DEFLATE, 9, strategy)
            parts += coder.compress(plane.tobytes()), coder.flush(zlib.Z_SYNC_FLUSH)
    return b"".join(parts)


def finished(stream: bytes, least: int) -> bytes:
    """Padded to at least `least` bytes."""
    missing = least - len(stream) - len(_LAST_BLOCK)
    return stream + _EMPTY_BLOCK * -(-missing // len(_EMPTY_BLOCK)) + _LAST_BLOCK


class Planes:
    """Reads a deflate stream of `size` bytes from front to back. Damage raises ValueError."""

    def __init__(self, stream: bytes, size: int) -> None:
        inflater = zlib.decompressobj(_RAW_DEFLATE)
        try:
            self._bytes = np.frombuffer(inflater.decompress(stream, size + 1), np.uint8)
        except zlib.error as error:
            raise ValueError("is not a deflate stream") from error
        if len(self._bytes) != size or not inflater.eof or inflater.unused_data:
            raise ValueError(f"does not inflate to its stated {size:,} bytes")

    def take(self, count: int, kind: str = "u1") -> np.ndarray:
        """`count` numbers: the lowest byte of each, then the next byte of each, and so on."""
        width = np.dtype(kind).itemsize
        if count * width > len(self._bytes):
            raise ValueError("ends too soon")
        taken, self._bytes = np.split(self._bytes, [count * width])
        return np.stack(list(taken.reshape(width, count)), 1).view("<" + kind)[:, 0]

    def close(self) -> None:
        if len(self._bytes):
            raise ValueError("has bytes left over")


def planes_of(numbers: np.ndarray) -> list[np.ndarray]:
    """As `Planes.take` reads them."""
    little = np.ascontiguousarray(numbers.ravel(), numbers.dtype.newbyteorder("<"))
    return [np.ascontiguousarray(p) for p in little.view(np.uint8).reshape(-1, little.itemsize).T]


def folded(signed: np.ndarray) -> np.ndarray:
    """0, -1, 1, -2 ... as 0, 1, 2, 3 ..."""
    return (signed << 1 ^ signed >> (8 * signed.itemsize - 1)).view(f"u{signed.itemsize}")


def unfolded(unsigned: np.ndarray) -> np.ndarray:
    kind = f"i{unsigned.itemsize}"
    return (unsigned >> 1).view(kind) ^ -(unsigned & 1).view(kind)
