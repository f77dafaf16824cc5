"""Rate control: choosing each group's textures from a rate-distortion model, and finding the error
level at which a scene fills its budget of bytes."""

import itertools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

import numpy as np

from ...raster.packed import GROUP_BLOCKS
from .chunk_encoder import ChunkEncoder
from .container import StoredChunk
from .planes import BC1, BC7

SAMPLED_CHUNKS = 4  # whose geometry stands for all, while the textures are being planned
ATTEMPTS = 3  # at planning textures
PLAN_TOLERANCE = 0.05  # of the budget. Within this, the geometry makes up the difference.
TOLERANCE = 0.01
BYTES_PER_OCTAVE = 0.8  # of a Gaussian's 13 numbers, when the level halves: a first guess
_MOST_TRIES = 24
MOST_LAYERS = 4  # textures for one component: each holds what the ones before it missed
# Measured on trained scenes: a deflated block's bits; and the share of the error that is left in
# a channel that gets 2, 3 and 4 bits, or only rides along on another's line.
BLOCK_BITS = {BC1: 45.0, BC7: 94.0}
LEFT_BY_2, LEFT_BY_3, LEFT_BY_4, LEFT_BY_0 = 0.12, 0.022, 0.006, 0.78
# Each Gaussian's own views hide more of the error than the chunk's metric knows.
SHOWN = 0.6
ERROR_PER_BIT = 2 * math.log(2)  # in levels: what one more bit gains anywhere else


class Planner:
    """Chooses the textures of every group and component, from their `energies` [G, K, 3]."""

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
        """Returns the chosen formats [G, K, MOST_LAYERS], with zero for no texture."""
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


class RateControl:
    def __init__(
        self, encoders: Sequence[ChunkEncoder], formats: tuple[int, ...], pool: Executor
    ) -> None:
        self._encoders, self._pool = encoders, pool
        self._planner = Planner(np.concatenate([encoder.energies for encoder in encoders]), formats)
        counts = np.cumsum([encoder.count for encoder in encoders])
        self._count = int(counts[-1])
        marks = (np.arange(SAMPLED_CHUNKS) + 0.5) / SAMPLED_CHUNKS * self._count
        self._sample = [encoders[index] for index in np.searchsorted(counts, marks)]
        self._stored: dict[float, list[StoredChunk]] = {}

    def code_textures(self, level: float, formats: np.ndarray | None = None) -> None:
        """Encodes the textures as planned for `level`, unless `formats` [G, K, layers] is given."""
        formats = self._planner.formats(level) if formats is None else formats
        parts = np.split(
            formats, np.cumsum([len(encoder.energies) for encoder in self._encoders])[:-1]
        )
        list(
            self._pool.map(ChunkEncoder.code_textures, self._encoders, parts, [level] * len(parts))
        )
        self._stored = {}

    def chunks(self, level: float) -> list[StoredChunk]:
        """Returns the geometry at `level`, with the textures as they were last encoded."""
        if level not in self._stored:
            stored = list(self._pool.map(lambda encoder: encoder.stored(level), self._encoders))
            self._stored = {level: stored}
        return self._stored[level]

    def size(self, level: float) -> int:
        return sum(len(chunk.stream) for chunk in self.chunks(level))

    def within(self, budget: float, start: float, levels: tuple[float, float]) -> list[StoredChunk]:
        """Returns the chunks at the finest of `levels` that fits, or else at the coarsest."""
        level, error = start, 0.0
        for _ in range(ATTEMPTS):
            level = self._solve(self._estimate, budget - error, level, levels, PLAN_TOLERANCE / 2)
            self.code_textures(level)
            excess = self.size(level) - budget
            is_settled = level == levels[excess > 0]
            if is_settled or abs(excess) < PLAN_TOLERANCE * budget:
                break
            error = self.size(level) - self._estimate(level)
        level = self._solve(self.size, budget, level, levels, TOLERANCE)
        if self.size(level) > budget:  # the textures leave no room
            self.code_textures(levels[1])
            level = self._solve(self.size, budget, level, levels, TOLERANCE)
        return self.chunks(level)

    def _estimate(self, level: float) -> float:
        sizes = self._pool.map(lambda d: d.geometry_size(level) / d.count, self._sample)
        return self._count * sum(sizes) / SAMPLED_CHUNKS + self._planner.expected_bytes(level)

    def _solve(
        self,
        size_at: Callable[[float], float],
        budget: float,
        level: float,
        levels: tuple[float, float],
        tolerance: float,
    ) -> float:
        """Returns a level whose size is just under the budget, or the nearest end of `levels`."""
        aim, slope = budget * (1 - tolerance / 2), BYTES_PER_OCTAVE * self._count
        too_fine, fitting, last = 0.0, math.inf, None
        for _ in range(_MOST_TRIES):
            size = size_at(level)
            if size > budget:
                too_fine = level
            else:
                fitting = level
            if budget * (1 - tolerance) <= size <= budget or level == levels[size > budget]:
                return level
            if last:
                measured = (last[1] - size) / math.log2(level / last[0])
                slope = measured if measured > 0 else slope / 4
            last = level, size
            level *= 2 ** min(max((size - aim) / slope, -16), 16)
            if not too_fine < level < fitting:
                level = math.sqrt(too_fine * fitting)
            level = min(max(level, levels[0]), levels[1])
            if level == last[0]:
                break
        return min(fitting, levels[1])
