"""Which Gaussians have moved: those where most of the cameras that can see them see change."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ...raster.reference import rotation_matrices
from ..training.table import LOG_SCALE, MEAN, QUAT
from . import recipe
from .field import voxels_of
from .grid import Landing, widened
from .sighting import Sighting


def fewest_witnesses(cameras: int) -> int:
    return min(recipe.FEWEST_WITNESSES, (cameras + 2) // 2)


def moved(
    means: np.ndarray,
    solid: np.ndarray,
    sightings: Sequence[Sighting],
    depths: Sequence[np.ndarray],
) -> np.ndarray:
    """[N], for `means` [N, 3]. `depths` are each camera's, by cell, from a recent frame, and
    `solid` [N] marks the Gaussians that hide what is behind them."""
    changes = [widened(sighting.changed, recipe.CHANGE_REACH) for sighting in sightings]
    points = np.ascontiguousarray(means.T)
    landings = [sighting.grid.land(points) for sighting in sightings]
    limits = [
        np.where(sighting.counted, depth, 0)
        for sighting, depth in zip(sightings, depths, strict=True)
    ]
    suspects = np.flatnonzero(_vote(landings, changes, limits))
    # A mover changes the picture of the wall behind it too, in every camera that sees that wall.
    landings = [Landing(*(part[suspects] for part in landing)) for landing in landings]
    for index, (sighting, landing) in enumerate(zip(sightings, landings, strict=True)):
        nearest = -widened(-sighting.grid.nearest(landing, solid[suspects]), recipe.MOVER_REACH)
        limits[index] = np.minimum(limits[index], nearest)
    found = np.zeros(len(means), bool)
    found[suspects] = _vote(landings, changes, limits)
    return found


def with_neighbours(means: np.ndarray, awake: np.ndarray, distance: float) -> np.ndarray:
    """Adds those that are surrounded by the `awake`, as inside a plain shirt."""
    voxels, voxel_of = voxels_of(means, distance / 2)
    totals, woken = np.bincount(voxel_of), np.bincount(voxel_of, awake)
    tree = KDTree(voxels)
    around = tree.sparse_distance_matrix(tree, 2.0, output_type="ndarray")
    nearby, nearby_woken = (np.bincount(around["i"], part[around["j"]]) for part in (totals, woken))
    return awake | (nearby_woken >= recipe.NEIGHBOUR_SHARE * nearby)[voxel_of]


def contained(values: Tensor, distance: float) -> np.ndarray:
    """Which of these Gaussians have both their ends near one of them. A stretch of floor does not
    move because a foot stands on the middle of it."""
    lengths, longest = values[:, LOG_SCALE].exp().max(1)
    axes = rotation_matrices(values[:, QUAT])[torch.arange(len(values), device="cpu"), :, longest]
    means, reaches = values[:, MEAN].numpy(), (axes * lengths[:, None] * recipe.END).numpy()
    large = lengths.numpy() * recipe.END > distance
    ends = np.stack([means + reaches, means - reaches])[:, large]
    result = ~large
    result[large] = (np.asarray(KDTree(means).query(ends)[0]) < distance).all(0)
    return result


def _vote(
    landings: Sequence[Landing], changes: Sequence[np.ndarray], limits: Sequence[np.ndarray]
) -> np.ndarray:
    """A camera has no say on what lies well behind its `limits`."""
    voters, votes = np.zeros((2, len(landings[0].cells)), np.int16)
    for landing, change, limit in zip(landings, changes, limits, strict=True):
        sees = landing.inside & (
            landing.depths < (limit * recipe.HIDDEN_BEYOND).take(landing.cells)
        )
        voters += sees
        votes += sees & change.take(landing.cells)
    return (votes >= recipe.WAKING_SHARE * voters) & (votes >= fewest_witnesses(len(landings)))
