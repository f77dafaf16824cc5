"""A packed scene of random bits, for the self-check. The encoder belongs to a later layer."""

import numpy as np
import torch

from ..packed import (
    COLOR,
    GROUP,
    GROUP_BLOCKS,
    LOG_SCALE,
    ROOT_OPACITY,
    SYMBOLS,
    TEXELS,
    PackedSplats,
)
from ..records import MAX_SH_DEGREE

_HIGHER = (MAX_SH_DEGREE + 1) ** 2 - 1
# A component and the words in a block: BC1 and BC7, and a component with two textures.
_TEXTURES = (0, 2), (0, 1), (1, 2), (5, 1)
_BC7_MODES = (0x40, 0x7F), (0x30, 0x7F), (0xB0, 0xFF)  # 6, and 4 both ways: bits, and their mask


def random_packed(count: int, sh_degree: int) -> PackedSplats:
    """Returns a scene around the origin. Each group is a chunk of its own, with its own steps,
    gains and basis."""
    random, groups = np.random.default_rng(0), -(-count // GROUP)
    blocks, textures = groups * GROUP_BLOCKS, len(_TEXTURES)
    symbols = random.integers(-20, 21, (blocks, SYMBOLS, TEXELS), np.int16)
    symbols[:, LOG_SCALE] -= 50
    symbols[:, ROOT_OPACITY] = random.integers(2, 20, (blocks, TEXELS))
    steps = random.uniform(0.04, 0.05, (groups, SYMBOLS))
    steps[:, COLOR] /= 2

    def texture(words: int) -> np.ndarray:
        bits = random.integers(-(2**63), 2**63, (GROUP_BLOCKS, words), np.int64)
        if words == 2:
            modes, masks = np.resize(_BC7_MODES, (GROUP_BLOCKS, 2)).T
            bits[:, 0] = bits[:, 0] & ~masks | modes
        return bits.reshape(words, GROUP_BLOCKS)

    words = np.concatenate([texture(words) for _, words in _TEXTURES * groups])
    strips = len(words) // groups
    places = [(g, g * textures, (g + 1) * textures, g * strips) for g in range(groups)]
    arrays = (
        random.normal(0, 1.5, (blocks, 3, TEXELS)).astype(np.float32),
        symbols,
        np.array(places, np.int32),
        np.array(_TEXTURES * groups, np.uint8),
        random.uniform(0.002, 0.004, groups * textures).astype(np.float32),
        words,
        steps.astype(np.float32),
        random.normal(0, 0.3, (groups, _HIGHER, _HIGHER)).astype(np.float32),
    )
    return PackedSplats(*map(torch.from_numpy, arrays), count=count, sh_degree=sh_degree)
