"""Which Gaussians have moved: those where most of the cameras that can see them see change."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...raster.reference import rotation_matrices
from ..backends.parameters import LOG_SCALE, MEAN, QUAT
from . import hyperparameters
from .grid import Landing, widened
from .neighbours import Voxels, nearest
from .sighting import Sighting

_VOXELS_IN_REACH = 2  # a neighbourhood is counted in voxels, and has this radius


def fewest_witnesses(cameras: int) -> int:
    return min(hyperparameters.FEWEST_WITNESSES, (cameras + 2) // 2)


def moved(
    means: Tensor, solid: Tensor, sightings: Sequence[Sighting], depths: Sequence[np.ndarray]
) -> Tensor:
    """[N], for `means` [N, 3]. `depths` are each camera's, by cell, from a recent frame, and
    `solid` [N] marks the Gaussians that hide what is behind them."""
    changes = [widened(sighting.changed, hyperparameters.CHANGE_REACH) for sighting in sightings]
    points = means.T.contiguous()
    landings = [sighting.grid.land(points) for sighting in sightings]
    limits = [
        np.where(sighting.counted, depth, 0)
        for sighting, depth in zip(sightings, depths, strict=True)
    ]
    suspects = _vote(landings, changes, limits).nonzero()[:, 0]
    # A mover changes the picture of the wall behind it too, in every camera that sees that wall.
    landings = [Landing(*(part[suspects] for part in landing)) for landing in landings]
    for index, (sighting, landing) in enumerate(zip(sightings, landings, strict=True)):
        movers = -widened(
            -sighting.grid.nearest(landing, solid[suspects]), hyperparameters.MOVER_REACH
        )
        limits[index] = np.minimum(limits[index], movers)
    return torch.zeros_like(solid).index_put_((suspects,), _vote(landings, changes, limits))


def with_neighbours(means: Tensor, awake: Tensor, distance: float) -> Tensor:
    """Adds those that are surrounded by the `awake`, as inside a plain shirt."""
    voxels = Voxels.of(means, distance / _VOXELS_IN_REACH)
    totals, woken = voxels.sums(), voxels.sums(awake)
    others, real = voxels.around(woken.nonzero()[:, 0], _VOXELS_IN_REACH)
    candidates = others[real].unique()
    others, real = voxels.around(candidates, _VOXELS_IN_REACH)
    nearby, nearby_woken = ((part[others] * real).sum(1) for part in (totals, woken))
    surrounded = torch.zeros_like(totals, dtype=torch.bool)
    surrounded[candidates] = nearby_woken >= hyperparameters.NEIGHBOUR_SHARE * nearby
    return awake | surrounded[voxels.of_points]


def contained(values: Tensor, distance: float) -> Tensor:
    """Which of these Gaussians have both their ends near one of them. A stretch of floor does not
    move because a foot stands on the middle of it."""
    lengths, longest = values[:, LOG_SCALE].exp().max(1)
    everyone = torch.arange(len(values), device=values.device)
    axes = rotation_matrices(values[:, QUAT])[everyone, :, longest]
    means, reaches = values[:, MEAN], axes * lengths[:, None] * hyperparameters.END
    large = lengths * hyperparameters.END > distance
    ends = torch.stack([means + reaches, means - reaches])[:, large]
    gaps = nearest(means, ends.flatten(0, 1), 1)[0].view(ends.shape[:2])
    return (~large).index_put_((large,), (gaps < distance).all(0))


def agreed(votes: Tensor, voters: Tensor, share: float, cameras: int) -> Tensor:
    """Returns where the `votes` are that share of the `voters`, and enough for so many cameras."""
    return (votes >= share * voters.double()) & (votes >= fewest_witnesses(cameras))


def _vote(
    landings: Sequence[Landing], changes: Sequence[np.ndarray], limits: Sequence[np.ndarray]
) -> Tensor:
    """A camera has no say on what lies well behind its `limits`."""
    voters, votes = (torch.zeros_like(landings[0].cells, dtype=torch.int16) for _ in range(2))
    for landing, change, limit in zip(landings, changes, limits, strict=True):
        sees = landing.inside & (
            landing.depths < landing.look_up(limit * hyperparameters.HIDDEN_BEYOND)
        )
        voters += sees
        votes += sees & landing.look_up(change)
    return agreed(votes, voters, hyperparameters.WAKING_SHARE, len(landings))
