"""A chunk's quantised geometry and block textures, stored as byte planes.

Each plane holds like bytes and gets its own Huffman table, which deflate codes well.
"""

import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...raster.packed import GROUP, GROUP_BLOCKS, SYMBOLS

_RAW_DEFLATE = -15
_LAST_BLOCK = b"\x03\x00"
_EMPTY_BLOCK = b"\x00\x00\x00\xff\xff"
_RUNNY = 0.75  # of a plane's bytes being zero: past this, runs beat a bit for each byte
_WHOLE = 2.0**24
BC1, BC7 = 1, 2  # a format is named by the 64-bit words in its block
BASIS_UNIT = 127
MAX_GROUP_TEXTURES = 96
UNIT_GAIN_CODE, GAIN_CODES_PER_OCTAVE = 128, 4
_MODE_6, _MODE_4, _MODE_4_WIDE_CHROMA = 0x40, 0x30, 0xB0


def deflated(planes: list[np.ndarray]) -> bytes:
    """Returns part of a deflate stream. Parts can be concatenated, and `finished` closes them."""
    parts = []
    for plane in planes:
        if plane.size:
            runny = np.count_nonzero(plane) < (1 - _RUNNY) * plane.size or np.ptp(plane) == 0
            strategy = zlib.Z_RLE if runny else zlib.Z_HUFFMAN_ONLY
            coder = zlib.compressobj(6, zlib.DEFLATED, _RAW_DEFLATE, 9, strategy)
            parts += coder.compress(plane.tobytes()), coder.flush(zlib.Z_SYNC_FLUSH)
    return b"".join(parts)


def finished(stream: bytes, least: int) -> bytes:
    """Closes a deflate stream, padded to at least `least` bytes."""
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
        """Reads `count` numbers: the lowest byte of each, then the next byte of each, and so on."""
        width = np.dtype(kind).itemsize
        if count * width > len(self._bytes):
            raise ValueError("ends too soon")
        taken, self._bytes = np.split(self._bytes, [count * width])
        return np.stack(list(taken.reshape(width, count)), 1).view("<" + kind)[:, 0]

    def close(self) -> None:
        if len(self._bytes):
            raise ValueError("has bytes left over")


def planes_of(numbers: np.ndarray) -> list[np.ndarray]:
    """Splits numbers into byte planes, as `Planes.take` reads them."""
    little = np.ascontiguousarray(numbers.ravel(), numbers.dtype.newbyteorder("<"))
    return [np.ascontiguousarray(p) for p in little.view(np.uint8).reshape(-1, little.itemsize).T]


def zigzag(signed: np.ndarray) -> np.ndarray:
    """Maps 0, -1, 1, -2 ... to 0, 1, 2, 3 ..."""
    return (signed << 1 ^ signed >> (8 * signed.itemsize - 1)).view(f"u{signed.itemsize}")


def unzigzag(unsigned: np.ndarray) -> np.ndarray:
    kind = f"i{unsigned.itemsize}"
    return (unsigned >> 1).view(kind) ^ -(unsigned & 1).view(kind)


@dataclass(frozen=True, eq=False)
class Symbols:
    """The quantised positions, shapes and base colours of G whole groups of Gaussians."""

    spacings: np.ndarray  # [G] float32: of each group's grid of positions
    places: np.ndarray  # [3, G, GROUP] int32: see `places_of`
    steps: np.ndarray  # [SYMBOLS] float32
    symbols: np.ndarray  # [SYMBOLS, G * GROUP] int16

    @cached_property
    def means(self) -> np.ndarray:
        """The positions, [3, G * GROUP] float32."""
        cells = self.places.astype(np.float64)
        far = np.abs(cells) >= _WHOLE
        exponents, mantissas = np.divmod(np.abs(cells[far]), _WHOLE / 2)
        cells[far] = np.copysign((mantissas + _WHOLE / 2) * np.exp2(exponents - 1), cells[far])
        with np.errstate(over="ignore"):
            means = (cells * self.spacings[:, None]).astype(np.float32)
        return means.reshape(3, -1)

    def planes(self) -> list[np.ndarray]:
        biases = np.median(self.symbols[:, ::7], axis=1).astype(np.int16)
        centred = self.symbols - biases[:, None]
        changes = np.diff(centred, prepend=np.int16(0))
        chained = _bits(changes) < _bits(centred)
        lead = self.steps, biases, chained.astype(np.uint8), self.spacings
        moves = np.diff(self.places, prepend=np.int32(0))
        streams = *moves, *np.where(chained[:, None], changes, centred)
        head = np.concatenate([plane for numbers in lead for plane in planes_of(numbers)])
        return [head, *(plane for stream in streams for plane in planes_of(zigzag(stream)))]

    @staticmethod
    def read(planes: Planes, groups: int) -> "Symbols":
        steps, biases, chained = (planes.take(SYMBOLS, kind) for kind in ("f4", "i2", "u1"))
        spacings = planes.take(groups, "f4")
        if not (
            ((steps > 0) & (steps <= 1)).all() and ((spacings > 0) & (spacings < np.inf)).all()
        ):
            raise ValueError("has a step that is out of range")
        count = groups * GROUP
        moves = np.stack([unzigzag(planes.take(count, "u4")) for _ in range(3)])
        symbols = np.stack([unzigzag(planes.take(count, "u2")) for _ in range(SYMBOLS)])
        symbols[chained > 0] = symbols[chained > 0].cumsum(1, np.int16)
        places = moves.reshape(3, groups, GROUP).cumsum(2, np.int32)
        return Symbols(spacings, places, steps, symbols + biases[:, None])


def places_of(cells: np.ndarray) -> np.ndarray:
    """Encodes grid cells exactly up to 2^24, and like float32 beyond, so any outlier fits."""
    places = np.rint(cells)
    far = np.abs(cells) >= _WHOLE
    fractions, exponents = np.frexp(np.abs(cells[far]))
    places[far] = np.copysign(
        np.floor(fractions * _WHOLE) + (exponents - 24) * (_WHOLE / 2), cells[far]
    )
    return places.astype(np.int32)


def _bits(streams: np.ndarray) -> np.ndarray:
    """Returns a proxy for the cost of coding each row."""
    return np.log(np.abs(streams[:, ::5].astype(np.float32)) + 1).mean(1)


@dataclass(frozen=True)
class _Layout:
    """A block's bit fields, from bit `start` up. Those in one tuple share a Huffman table."""

    start: int
    runs: tuple[tuple[int, ...], ...]

    def split(self, blocks: np.ndarray) -> list[np.ndarray]:
        low, high = np.ascontiguousarray(blocks.T)
        planes, bit = [], self.start
        for run in self.runs:
            fields = []
            for width in run:
                bits = high >> bit - 64 if bit >= 64 else low >> bit | high << 63 - bit << 1
                fields.append(bits.astype(np.uint8) & (1 << width) - 1)
                bit += width
            planes.append(np.concatenate(fields))
        return planes

    def join(self, planes: Planes, count: int) -> np.ndarray:
        low, high = np.zeros((2, count), np.uint64)
        bit = self.start
        for width in (width for run in self.runs for width in run):
            field = (planes.take(count) & (1 << width) - 1).astype(np.uint64)
            if bit < 64:
                low |= field << bit
            if bit + width > 64:
                high |= field << bit - 64 if bit >= 64 else field >> 64 - bit
            bit += width
        return np.stack([low, high], 1)


_BC1 = _Layout(0, ((5,), (6,), (5,), (5,), (6,), (5,), (8,) * 4))
_BC7_MODE_4 = _Layout(8, ((5, 5), (5,) * 4, (6, 6), (7,), (8,) * 3, (5,), (6,) * 7))
_BC7_MODE_6 = _Layout(7, ((7, 7), (7,) * 4, (7, 7, 2), (7,), (8,) * 7))


@dataclass(frozen=True, eq=False)
class Textures:
    """T textures in G groups, over K harmonics."""

    basis: np.ndarray  # [K, K] int8: each component's harmonics, times BASIS_UNIT
    counts: np.ndarray  # [G] uint8
    plan: np.ndarray  # [T, 2] uint8: the component and the format
    gain_codes: np.ndarray  # [T] uint8
    blocks: np.ndarray  # [T, GROUP_BLOCKS, 2] uint64. BC1 leaves the second word zero.

    @property
    def formats(self) -> np.ndarray:
        return self.plan[:, 1]

    def count_of(self, kind: int) -> int:
        return int(np.count_nonzero(self.formats == kind))

    def gains(self) -> np.ndarray:
        return np.exp2(
            (self.gain_codes.astype(np.float32) - UNIT_GAIN_CODE) / GAIN_CODES_PER_OCTAVE
        )

    def strips(self) -> np.ndarray:
        """Returns the blocks as a GPU takes them, with GROUP_BLOCKS words in a row."""
        wide = self.formats == BC7
        strips = self.blocks.reshape(-1, 2, GROUP_BLOCKS).copy()
        strips[~wide, 0] = self.blocks[~wide, :, 0]
        return strips[np.stack([np.ones_like(wide), wide], 1)]

    def planes(self) -> list[np.ndarray]:
        bc1, bc7 = (self.blocks[self.formats == kind].reshape(-1, 2) for kind in (BC1, BC7))
        modes = bc7[:, 0].astype(np.uint8)
        sixth = modes & 0x7F == _MODE_6
        modes[sixth] = _MODE_6
        lists = self.basis.view(np.uint8).ravel(), self.counts, *self.plan.T, self.gain_codes
        fields = *_BC7_MODE_4.split(bc7[~sixth]), *_BC7_MODE_6.split(bc7[sixth])
        return [*lists, *_BC1.split(bc1), modes, *fields]

    @staticmethod
    def read(planes: Planes, groups: int, higher: int) -> "Textures":
        basis = planes.take(higher * higher, "i1").reshape(higher, higher)
        counts = planes.take(groups)
        total = int(counts.sum())
        components, formats, gain_codes = (planes.take(total) for _ in range(3))
        known = np.isin(formats, (BC1, BC7)) & (components < higher)
        if counts.max() > MAX_GROUP_TEXTURES or not known.all():
            raise ValueError("lists textures that cannot be")
        blocks = np.empty((total, GROUP_BLOCKS, 2), np.uint64)
        narrow, wide = formats == BC1, formats == BC7
        bc1 = _BC1.join(planes, int(narrow.sum()) * GROUP_BLOCKS)
        blocks[narrow] = bc1.reshape(-1, GROUP_BLOCKS, 2)
        blocks[wide] = _read_bc7(planes, int(wide.sum()) * GROUP_BLOCKS).reshape(
            -1, GROUP_BLOCKS, 2
        )
        return Textures(basis, counts, np.stack([components, formats], 1), gain_codes, blocks)


def _read_bc7(planes: Planes, count: int) -> np.ndarray:
    modes = planes.take(count)
    if not np.isin(modes, (_MODE_6, _MODE_4, _MODE_4_WIDE_CHROMA)).all():
        raise ValueError("has a BC7 block of a mode that scenes do not use")
    blocks = np.empty((count, 2), np.uint64)
    for layout, chosen in (_BC7_MODE_4, modes != _MODE_6), (_BC7_MODE_6, modes == _MODE_6):
        blocks[chosen] = layout.join(planes, int(chosen.sum()))
    blocks[:, 0] |= modes
    return blocks
