"""A chunk's block textures, and their bytes. Blocks are stored field by field."""

from dataclasses import dataclass

import numpy as np

from ...raster.packed import GROUP_BLOCKS
from .planes import Planes

BC1, BC7 = 1, 2  # a format is named by the 64-bit words in its block
BASIS_UNIT = 127
MAX_GROUP_TEXTURES = 96
UNIT_GAIN_CODE, GAIN_CODES_PER_OCTAVE = 128, 4

_MODE_6, _MODE_4, _MODE_4_WIDE_CHROMA = 0x40, 0x30, 0xB0


@dataclass(frozen=True)
class _Layout:
    """A block's fields, from bit `start` up. Fields in one tuple are alike, and share a table."""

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
        """The blocks as a GPU takes them, GROUP_BLOCKS words to a row."""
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
