"""Finds the Gaussians that have moved: those where most of the cameras that see them detect
change."""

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
from . import hyperparameters as hp
from .grid import Grid, GridHits, dilated
from .neighbours import Voxels, nearest

_VOXELS_IN_REACH = 2  # a neighbourhood is counted in voxels, and has this radius


@dataclass(frozen=True, eq=False)
class Observation:
    """One camera's photo of a new frame, on its grid, with the cells that have changed."""

    view: View
    grid: Grid
    colors: np.ndarray  # [h, w, 3] uint8
    counted: np.ndarray  # [h, w]: the cells that are not masked
    changed: np.ndarray  # [h, w]

    @staticmethod
    def of(view: View, reference: np.ndarray, background: Vector) -> "Observation":
        """Compares a view with `reference`, which is each cell's colour when it last changed. Slow
        motion therefore adds up until it is detected."""
        grid = Grid.of(view.camera)
        colors, counted = grid.colors(view, background), grid.counted(view)
        difference = (colors.astype(np.int16) - reference).transpose(2, 0, 1).copy()
        sample = difference[:, counted][:, ::5] if counted.any() else difference[:, 0]
        flicker = np.median(sample, axis=1)
        noise = np.median(np.abs(sample - flicker[:, None]).max(0))
        threshold = max(hp.LEAST_CHANGE, hp.NOISE_FACTOR * noise)
        # A small change of the whole picture is flicker. A large one is a change of the light.
        flicker = flicker.clip(-hp.LEAST_CHANGE, hp.LEAST_CHANGE).astype(np.int16)
        difference = (difference - flicker[:, None, None]) * counted
        smooth = ndimage.uniform_filter(difference, hp.SOFT_SIDE, axes=(1, 2))
        whole, sharp = np.abs(difference).max(0), np.abs(difference - smooth).max(0)
        changed = (whole > threshold) & ((sharp > threshold) | (whole > hp.LEAST_SOFT_CHANGE))
        return Observation(view, grid, colors, counted, changed)

    def next_reference(self, reference: np.ndarray) -> np.ndarray:
        """Returns the reference colours for the next frame."""
        return np.where(dilated(self.changed, 1)[..., None], self.colors, reference)


def moved(
    means: Tensor, solid: Tensor, observations: Sequence[Observation], depths: Sequence[np.ndarray]
) -> Tensor:
    """Returns which of the `means` [N, 3] the cameras vote to have moved.

    `depths` are each camera's depth map from a recent frame, and `solid` [N] marks the Gaussians
    that occlude what is behind them.
    """
    changes = [dilated(observation.changed, hp.CHANGE_REACH) for observation in observations]
    points = means.T.contiguous()
    all_hits = [observation.grid.locate(points) for observation in observations]
    limits = [
        np.where(observation.counted, depth, 0)
        for observation, depth in zip(observations, depths, strict=True)
    ]
    suspects = _vote(all_hits, changes, limits).nonzero()[:, 0]
    # What moves also changes the picture of the wall behind it, so the vote is taken again with
    # the suspects as occluders.
    all_hits = [GridHits(*(part[suspects] for part in hits)) for hits in all_hits]
    for index, (observation, hits) in enumerate(zip(observations, all_hits, strict=True)):
        occluders = -dilated(-observation.grid.nearest(hits, solid[suspects]), hp.OCCLUDER_REACH)
        limits[index] = np.minimum(limits[index], occluders)
    return torch.zeros_like(solid).index_put_((suspects,), _vote(all_hits, changes, limits))


def with_neighbours(means: Tensor, dynamic: Tensor, distance: float) -> Tensor:
    """Returns the mask `dynamic`, with the Gaussians that it surrounds added, such as those in the
    middle of a plain shirt."""
    voxels = Voxels.of(means, distance / _VOXELS_IN_REACH)
    totals, marked = voxels.sums(), voxels.sums(dynamic)
    others, real = voxels.around(marked.nonzero()[:, 0], _VOXELS_IN_REACH)
    candidates = others[real].unique()
    others, real = voxels.around(candidates, _VOXELS_IN_REACH)
    nearby, nearby_marked = ((part[others] * real).sum(1) for part in (totals, marked))
    surrounded = torch.zeros_like(totals, dtype=torch.bool)
    surrounded[candidates] = nearby_marked >= hp.NEIGHBOUR_SHARE * nearby
    return dynamic | surrounded[voxels.of_points]


def contained(values: Tensor, distance: float) -> Tensor:
    """Returns which of these Gaussians have both ends near the centre of one of them.

    That leaves out a large stretch of floor, which does not move because a foot stands on it.
    """
    lengths, longest = values[:, LOG_SCALE].exp().max(1)
    rows = torch.arange(len(values), device=values.device)
    axes = rotation_matrices(values[:, QUAT])[rows, :, longest]
    means, reaches = values[:, MEAN], axes * lengths[:, None] * hp.END
    large = lengths * hp.END > distance
    ends = torch.stack([means + reaches, means - reaches])[:, large]
    gaps = nearest(means, ends.flatten(0, 1), 1)[0].view(ends.shape[:2])
    return (~large).index_put_((large,), (gaps < distance).all(0))


def agreed(votes: Tensor, voters: Tensor, share: float, cameras: int) -> Tensor:
    """Returns where the `votes` reach that share of the `voters`, and the least number for a rig of
    so many cameras."""
    fewest = min(hp.FEWEST_VOTES, (cameras + 2) // 2)
    return (votes >= share * voters.double()) & (votes >= fewest)


def _vote(
    all_hits: Sequence[GridHits], changes: Sequence[np.ndarray], limits: Sequence[np.ndarray]
) -> Tensor:
    """Returns where enough cameras detect change. A camera has no vote on what lies well behind the
    depths in its `limits`."""
    voters, votes = (torch.zeros_like(all_hits[0].cells, dtype=torch.int16) for _ in range(2))
    for hits, change, limit in zip(all_hits, changes, limits, strict=True):
        sees = hits.inside & (hits.depths < hits.look_up(limit * hp.HIDDEN_BEYOND))
        voters += sees
        votes += sees & hits.look_up(change)
    return agreed(votes, voters, hp.CHANGE_SHARE, len(all_hits))
