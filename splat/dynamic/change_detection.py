"""Which Gaussians have moved: those where most of the cameras that can see them see change."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ...raster.reference import rotation_matrices
from ..backends.parameters import LOG_SCALE, MEAN, QUAT
from ..datasets.capture import View
from ..gaussians import Vector
from . import hyperparameters
from .grid import Grid, GridHits, dilated
from .neighbours import Voxels, nearest

_VOXELS_IN_REACH = 2  # a neighbourhood is counted in voxels, and has this radius


@dataclass(frozen=True, eq=False)
class Observation:
    view: View
    grid: Grid
    colors: np.ndarray  # [h, w, 3] uint8
    counted: np.ndarray  # [h, w]: cells that are not masked
    changed: np.ndarray  # [h, w]

    @staticmethod
    def of(view: View, before: np.ndarray, background: Vector) -> "Observation":
        """`before` is how each cell looked when it last changed, so slow motion adds up."""
        grid = Grid.of(view.camera)
        colors, counted = grid.colors(view, background), grid.counted(view)
        difference = (colors.astype(np.int16) - before).transpose(2, 0, 1).copy()
        sample = difference[:, counted][:, ::5] if counted.any() else difference[:, 0]
        flicker = np.median(sample, axis=1)
        noise = np.median(np.abs(sample - flicker[:, None]).max(0))
        threshold = max(hyperparameters.LEAST_CHANGE, hyperparameters.NOISE_FACTOR * noise)
        # A small change of the whole picture is the camera's. A large one is the light's.
        flicker = flicker.clip(-hyperparameters.LEAST_CHANGE, hyperparameters.LEAST_CHANGE).astype(
            np.int16
        )
        difference = (difference - flicker[:, None, None]) * counted
        smooth = ndimage.uniform_filter(difference, hyperparameters.SOFT_SIDE, axes=(1, 2))
        whole, sharp = np.abs(difference).max(0), np.abs(difference - smooth).max(0)
        changed = (whole > threshold) & (
            (sharp > threshold) | (whole > hyperparameters.LEAST_SOFT_CHANGE)
        )
        return Observation(view, grid, colors, counted, changed)

    def remembered(self, before: np.ndarray) -> np.ndarray:
        """The next frame's `before`."""
        return np.where(dilated(self.changed, 1)[..., None], self.colors, before)


def fewest_votes(cameras: int) -> int:
    return min(hyperparameters.FEWEST_VOTES, (cameras + 2) // 2)


def moved(
    means: Tensor, solid: Tensor, observations: Sequence[Observation], depths: Sequence[np.ndarray]
) -> Tensor:
    """[N], for `means` [N, 3]. `depths` are each camera's, by cell, from a recent frame, and
    `solid` [N] marks the Gaussians that hide what is behind them."""
    changes = [
        dilated(observation.changed, hyperparameters.CHANGE_REACH) for observation in observations
    ]
    points = means.T.contiguous()
    all_hits = [observation.grid.locate(points) for observation in observations]
    limits = [
        np.where(observation.counted, depth, 0)
        for observation, depth in zip(observations, depths, strict=True)
    ]
    suspects = _vote(all_hits, changes, limits).nonzero()[:, 0]
    # A mover changes the picture of the wall behind it too, in every camera that sees that wall.
    all_hits = [GridHits(*(part[suspects] for part in hits)) for hits in all_hits]
    for index, (observation, hits) in enumerate(zip(observations, all_hits, strict=True)):
        moving = -dilated(
            -observation.grid.nearest(hits, solid[suspects]), hyperparameters.OCCLUDER_REACH
        )
        limits[index] = np.minimum(limits[index], moving)
    return torch.zeros_like(solid).index_put_((suspects,), _vote(all_hits, changes, limits))


def with_neighbours(means: Tensor, dynamic: Tensor, distance: float) -> Tensor:
    """Adds those that are surrounded by the `dynamic`, as inside a plain shirt."""
    voxels = Voxels.of(means, distance / _VOXELS_IN_REACH)
    totals, marked = voxels.sums(), voxels.sums(dynamic)
    others, real = voxels.around(marked.nonzero()[:, 0], _VOXELS_IN_REACH)
    candidates = others[real].unique()
    others, real = voxels.around(candidates, _VOXELS_IN_REACH)
    nearby, nearby_marked = ((part[others] * real).sum(1) for part in (totals, marked))
    surrounded = torch.zeros_like(totals, dtype=torch.bool)
    surrounded[candidates] = nearby_marked >= hyperparameters.NEIGHBOUR_SHARE * nearby
    return dynamic | surrounded[voxels.of_points]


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
    return (votes >= share * voters.double()) & (votes >= fewest_votes(cameras))


def _vote(
    all_hits: Sequence[GridHits], changes: Sequence[np.ndarray], limits: Sequence[np.ndarray]
) -> Tensor:
    """A camera has no say on what lies well behind its `limits`."""
    voters, votes = (torch.zeros_like(all_hits[0].cells, dtype=torch.int16) for _ in range(2))
    for hits, change, limit in zip(all_hits, changes, limits, strict=True):
        sees = hits.inside & (hits.depths < hits.look_up(limit * hyperparameters.HIDDEN_BEYOND))
        voters += sees
        votes += sees & hits.look_up(change)
    return agreed(votes, voters, hyperparameters.CHANGE_SHARE, len(all_hits))
