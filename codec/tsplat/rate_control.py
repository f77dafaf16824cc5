"""Finds the level of error at which a scene fills its budget of bytes."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

import numpy as np

from .container import StoredChunk
from .draft import Draft
from .planning import Planner

SAMPLED_CHUNKS = 4  # whose geometry stands for all, while the textures are being planned
ATTEMPTS = 3  # at planning textures
PLAN_TOLERANCE = 0.05  # of the budget. Within this, the geometry makes up the difference.
TOLERANCE = 0.01
BYTES_PER_OCTAVE = 0.8  # of a Gaussian's 13 numbers, when the level halves: a first guess
_MOST_TRIES = 24


class RateControl:
    def __init__(self, drafts: Sequence[Draft], formats: tuple[int, ...], pool: Executor) -> None:
        self._drafts, self._pool = drafts, pool
        self._planner = Planner(np.concatenate([draft.energies for draft in drafts]), formats)
        counts = np.cumsum([draft.count for draft in drafts])
        self._count = int(counts[-1])
        marks = (np.arange(SAMPLED_CHUNKS) + 0.5) / SAMPLED_CHUNKS * self._count
        self._sample = [drafts[index] for index in np.searchsorted(counts, marks)]
        self._stored: dict[float, list[StoredChunk]] = {}

    def code_textures(self, level: float, formats: np.ndarray | None = None) -> None:
        """As planned for `level`, unless `formats` [G, K, layers] is given."""
        formats = self._planner.formats(level) if formats is None else formats
        parts = np.split(formats, np.cumsum([len(draft.energies) for draft in self._drafts])[:-1])
        list(self._pool.map(Draft.code_textures, self._drafts, parts, [level] * len(parts)))
        self._stored = {}

    def chunks(self, level: float) -> list[StoredChunk]:
        """The geometry at `level`, with the textures as they were last coded."""
        if level not in self._stored:
            stored = list(self._pool.map(lambda draft: draft.stored(level), self._drafts))
            self._stored = {level: stored}
        return self._stored[level]

    def size(self, level: float) -> int:
        return sum(len(chunk.stream) for chunk in self.chunks(level))

    def within(self, budget: float, start: float, levels: tuple[float, float]) -> list[StoredChunk]:
        """The finest of `levels` that fits, or else the coarsest."""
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
        """A level whose size is just under the budget, or the end of `levels` that is nearest."""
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
