"""Which textures each group gets, from a model of what each costs and what it leaves wrong."""

import itertools
import math

import numpy as np

from ...raster.packed import GROUP_BLOCKS
from .texture_planes import BC1, BC7

MOST_LAYERS = 4  # textures for one component: each holds what the ones before it missed
# Measured on trained scenes: a deflated block's bits; and the share of the error that is left in
# a channel that gets 2, 3 and 4 bits, or only rides along on another's line.
BLOCK_BITS = {BC1: 45.0, BC7: 94.0}
LEFT_BY_2, LEFT_BY_3, LEFT_BY_4, LEFT_BY_0 = 0.12, 0.022, 0.006, 0.78
# Each Gaussian's own views hide more of the error than the chunk's metric knows.
SHOWN = 0.6
ERROR_PER_BIT = 2 * math.log(2)  # in levels: what one more bit gains anywhere else


class Planner:
    """For every group and component of a scene, from its `energies` [G, K, 3]."""

    def __init__(self, energies: np.ndarray, formats: tuple[int, ...]) -> None:
        self._stacks = [
            stack
            for layers in range(MOST_LAYERS + 1)
            for stack in itertools.combinations_with_replacement(sorted(formats)[::-1], layers)
        ]
        left: dict[tuple[int, ...], np.ndarray] = {(): energies * np.float32(SHOWN)}
        for stack in self._stacks[1:]:
            left[stack] = _left_by(stack[-1], left[stack[:-1]])
        self._errors = np.stack([left[stack].sum(-1) for stack in self._stacks], -1)
        bits = [GROUP_BLOCKS * sum(BLOCK_BITS[kind] for kind in stack) for stack in self._stacks]
        self._bits = np.array(bits, np.float32)
        self._formats = np.array(
            [(*s, *[0] * MOST_LAYERS)[:MOST_LAYERS] for s in self._stacks], "u1"
        )

    def expected_bytes(self, level: float) -> float:
        return float(self._bits[self._choices(level)].sum(dtype=np.float64)) / 8

    def formats(self, level: float) -> np.ndarray:
        """[G, K, MOST_LAYERS], with zero for no texture."""
        return self._formats[self._choices(level)]

    def _choices(self, level: float) -> np.ndarray:
        return (self._errors + self._bits * np.float32(ERROR_PER_BIT * level)).argmin(-1)


def _left_by(kind: int, energies: np.ndarray) -> np.ndarray:
    strongest = energies.argmax(-1)[..., None] == np.arange(3)
    if kind == BC1:
        return energies * np.where(strongest, LEFT_BY_2, LEFT_BY_0).astype(np.float32)
    one_line = energies * np.where(strongest, LEFT_BY_4, LEFT_BY_0).astype(np.float32)
    chroma = energies[..., 1:].argmax(-1)[..., None] + 1 == np.arange(3)
    options = [one_line]
    for grey, other in (LEFT_BY_3, LEFT_BY_2), (LEFT_BY_2, LEFT_BY_3):
        options.append(
            energies * np.where(chroma, other, [grey, LEFT_BY_0, LEFT_BY_0]).astype("f4")
        )
    stacked = np.stack(options)
    return np.take_along_axis(stacked, stacked.sum(-1, keepdims=True).argmin(0)[None], 0)[0]
