"""Neighbour searches among points, on the device that holds them."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

_DISTANCES_AT_ONCE = 1 << 25  # bounds the memory of a search on a card
_VOXEL_LIMIT = 1 << 19
_KEY_STRIDES = 1 << 42, 1 << 21, 1  # of a voxel's coordinates in its key; they leave room to spare


def nearest(points: Tensor, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Returns the distances and indices [Q, count] of the `points` [P, 3] nearest to each query.

    The host searches a tree. A card is quicker at trying every pair.
    """
    if points.is_cpu:
        found = KDTree(points.numpy()).query(queries.numpy(), k=count)
        distances, indices = (torch.from_numpy(np.reshape(part, (-1, count))) for part in found)
        return distances, indices
    axes, parts = points.to(queries.dtype).T.contiguous(), []
    for some in queries.split(max(_DISTANCES_AT_ONCE // len(points), 1)):
        squares = (some[:, :1] - axes[0]).square_()
        for axis in 1, 2:
            offsets = some[:, axis, None] - axes[axis]
            squares.addcmul_(offsets, offsets)
        parts.append(squares.topk(count, largest=False))
    squares, indices = map(torch.cat, zip(*parts, strict=True))
    return squares.sqrt_(), indices


class Voxels(NamedTuple):
    """The occupied voxels of a grid."""

    keys: Tensor  # [V] int64, ascending
    of_points: Tensor  # [N]: the voxel that each point is in

    @staticmethod
    def of(points: Tensor, size: float) -> "Voxels":
        cells = ((points - points[0]) / size).floor().clamp(-_VOXEL_LIMIT, _VOXEL_LIMIT).long()
        return Voxels(*torch.unique(_keys(cells), return_inverse=True))

    def sums(self, values: Tensor | None = None) -> Tensor:
        """Returns each voxel's total of `values` [N] as float64, or else its count of points."""
        weights = None if values is None else values.double()
        return torch.bincount(self.of_points, weights, minlength=len(self.keys)).double()

    def around(self, chosen: Tensor, radius: int) -> tuple[Tensor, Tensor]:
        """Returns the voxels within `radius` of each chosen one, and which of those entries exist,
        since most voxels are empty. Both are [len(chosen), offsets]."""
        steps = itertools.product(range(-radius, radius + 1), repeat=3)
        offsets = [step for step in steps if sum(axis * axis for axis in step) <= radius**2]
        wanted = self.keys[chosen, None] + _keys(self.keys.new_tensor(offsets))
        places = torch.searchsorted(self.keys, wanted).clamp_max_(len(self.keys) - 1)
        return places, self.keys[places] == wanted


def _keys(cells: Tensor) -> Tensor:
    return (cells * cells.new_tensor(_KEY_STRIDES)).sum(1)
