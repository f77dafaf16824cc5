"""Choosing a sparse voxel grid, in a space that contracts with distance.

A backdrop has far more area than a subject, and was seen far more coarsely. So voxels have one size
in a core, and grow with the distance beyond it. The grid stays regular in its own coordinates,
called cells, so the mesh has no seams. 2DGS (Huang et al., 2024) meshes open scenes in this way.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

BLOCK = 8  # voxels along a block's side
LEAST_HITS = 3  # fewer samples than this in a block are stray depths
LEAST_COVERAGE = 0.9  # with less, blocks are too small for the samples to find
MARGIN = 1.5  # voxels: a surface this near to a block needs it too
CORE_SHARES, CORES = (0.1, 0.75), 5  # cores are tried that hold from this to that of the samples
FINEST_SHARE = 0.1  # of the samples: the closest, whose pixels set the finest voxel
PIXELS_PER_VOXEL = 1.5  # finer voxels would only follow the depths' noise
_MOST_TRIES = 40  # only a handful of scattered samples needs more
_KEY_BITS = 20
_FURTHEST = 1 << (_KEY_BITS - 1)  # blocks


@dataclass(frozen=True, eq=False)
class Samples:
    """Points of the depth maps."""

    points: np.ndarray  # [N, 3] float32
    footprints: np.ndarray  # [N]: the width of a pixel there


@dataclass(frozen=True, eq=False)
class Lattice:
    centre: np.ndarray  # [3]
    core: float  # its radius, which may be infinite
    voxel: float  # its size in the core

    def cells(self, points: np.ndarray) -> np.ndarray:
        offsets = points - self.centre.astype(points.dtype)
        return offsets * (_shrinkage(self._beyond(offsets)) / self.voxel)[:, None]

    def points(self, cells: np.ndarray) -> np.ndarray:
        offsets = cells * self.voxel
        beyond = self._beyond(offsets)
        return offsets * (np.exp(beyond - 1) / beyond)[:, None] + self.centre.astype(cells.dtype)

    def lengths(self, points: np.ndarray) -> np.ndarray:
        """Returns the size of the voxels at the points, along the radius, where they are
        longest."""
        return self.voxel * self._beyond(points - self.centre.astype(points.dtype))

    def emphasis(self) -> "Lattice":
        """Returns a lattice over this one's cells that shrinks the backdrop once more."""
        return Lattice(np.zeros(3), self.core / self.voxel, 1.0)

    def _beyond(self, offsets: np.ndarray) -> np.ndarray:
        """Returns the distance in radii of the core, and at least 1."""
        return np.maximum(np.sqrt(np.einsum("ni,ni->n", offsets, offsets)) / self.core, 1)


@dataclass(frozen=True, eq=False)
class Grid:
    lattice: Lattice
    blocks: np.ndarray  # [B, 3] int32: those near a surface, in units of BLOCK cells
    coverage: float  # the share of the samples that are in them


class GridPlanner:
    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        few = slice(None, None, 1 + len(samples.points) // 20_000)
        self._few = Samples(samples.points[few], samples.footprints[few])
        pixel = np.quantile(self._few.footprints, FINEST_SHARE)
        self.finest = PIXELS_PER_VOXEL * float(pixel)
        closest = self._few.points[self._few.footprints <= pixel]
        self._centre = np.median(closest, axis=0).astype(np.float64)
        spread = np.random.default_rng(0).random(samples.points.shape, np.float32)
        self._jitter = MARGIN * (2 * spread - 1) + 0.5  # a cube needs the voxels at both its ends

    def even(self, voxel: float) -> Grid:
        return self._grid(Lattice(self._centre, math.inf, voxel))

    def finest_even(self, most_blocks: int) -> Grid:
        return self._fitted(Lattice(self._centre, math.inf, self.finest), most_blocks)

    def best(self, most_blocks: int) -> Grid:
        """Returns the grid that loses least of the pixels' detail. It is uniform if that loses
        none."""
        plain = self.finest_even(most_blocks)
        if plain.lattice.voxel == self.finest:
            return plain
        distances = np.linalg.norm(self._few.points - self._centre, axis=1)
        grids = [plain]
        least, most = np.quantile(distances, CORE_SHARES).clip(BLOCK * self.finest)
        for core in np.geomspace(least, most, CORES):
            grids.append(self._fitted(Lattice(self._centre, float(core), self.finest), most_blocks))
        return min(grids, key=lambda grid: self._coarseness(grid.lattice))

    def _fitted(self, lattice: Lattice, most_blocks: int) -> Grid:
        """Returns a grid whose voxels are just large enough to fit. The number of blocks on a
        surface falls with the square of their size."""
        for _ in range(_MOST_TRIES):
            grid = self._grid(lattice)
            excess = len(grid.blocks) / most_blocks
            if excess <= 1 and grid.coverage >= LEAST_COVERAGE:
                return grid
            growth = min(1.02 * math.sqrt(excess), 2) if excess > 1 else 1.25
            lattice = replace(lattice, voxel=lattice.voxel * growth)
        return Grid(lattice, np.empty((0, 3), np.int32), 0.0)

    def _coarseness(self, lattice: Lattice) -> float:
        beyond = lattice.lengths(self._few.points) / lattice.voxel
        sizes = lattice.voxel * np.sqrt((beyond**2 + 2 / _shrinkage(beyond) ** 2) / 3)
        lost = np.log(np.maximum(sizes / self._few.footprints, 1)) ** 2
        return float(np.average(lost, weights=1 / self._few.footprints))  # the subject is closest

    def _grid(self, lattice: Lattice) -> Grid:
        places = np.floor((lattice.cells(self._samples.points) + self._jitter) / BLOCK)
        x, y, z = (places.clip(-_FURTHEST, _FURTHEST - 1).astype(np.int64) + _FURTHEST).T
        keys, hits = np.unique((x << _KEY_BITS | y) << _KEY_BITS | z, return_counts=True)
        blocks = keys[hits >= LEAST_HITS, None] >> _KEY_BITS * np.array([2, 1, 0])
        coverage = float(hits[hits >= LEAST_HITS].sum() / hits.sum())
        return Grid(lattice, (blocks % (2 * _FURTHEST) - _FURTHEST).astype(np.int32), coverage)


def _shrinkage(beyond: np.ndarray) -> np.ndarray:
    return (1 + np.log(beyond)) / beyond
