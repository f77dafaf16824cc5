"""Cutting space so that the ranks have equal work, as far as their memory allows.

The kernels count each rank's work in every step. A sample of the Gaussians says where that work
lies within each cell, and what a view that is yet to come will cost each rank.
"""

from collections import deque

import numpy as np
import torch
from torch import Tensor

from ..splat.backends.parameters import LOG_SCALE, LOGIT, MEAN
from ..splat.camera import Camera
from .blending import ENTRY_COST, GAUSSIAN_COST, PAIR_COST
from .partition import Partition

FULLEST = 1.3  # the most Gaussians that a rank is given for the sake of speed, over the mean
SLACK = 1.1  # by which a rank may grow past its limit, before space is cut again
TOLERANCE = 1.04  # the busiest rank's work over the mean, past which space is cut again
FEWEST_STEPS, MOST_STEPS = 16, 512  # over which work is measured
CAMERAS = 32  # that stand for the views, when space is cut

_TILE = 32  # pixels
_WIDEST = 48  # pixels of radius. Wider Gaussians are too rare to sample, and span cells anyway.


def sample_size(ranks: int) -> int:
    """Returns how many Gaussians to ask of each rank. With more, predicting a view would be slow;
    with fewer, a cell would miss its share by several percent."""
    return max(8192 // ranks, 1024)


class Survey:
    """A sample of all the ranks' Gaussians."""

    def __init__(self, sample: Tensor) -> None:
        """A row is a Gaussian's GEOMETRY, and then the number that it stands for."""
        values = sample[sample.isfinite().all(1)]
        self.weights = values[:, -1].numpy()
        self.points = values[:, MEAN].numpy()
        deviations = (2 * (255 * values[:, LOGIT][:, 0].sigmoid()).clamp_min(1).log()).sqrt()
        widths = values[:, LOG_SCALE].topk(2).values.mean(1).clamp_max(40).exp()
        self._radii, self._columns = (deviations * widths).numpy(), self.points.T.copy()

    def owners(self, partition: Partition) -> np.ndarray:
        return partition.locate(torch.from_numpy(self.points)).numpy()

    @np.errstate(all="ignore")  # at the camera's plane, and far away
    def costs(self, camera: Camera) -> np.ndarray:
        """Returns the predicted cost, in that view, of the Gaussians that each one stands for."""
        projection = (camera.intrinsics @ camera.world_to_camera[:3]).astype(np.float32)
        x, y, depth = np.einsum("ij,jn->in", projection[:, :3], self._columns) + projection[:, 3:]
        shown = (x > 0) & (x < camera.width * depth) & (y > 0) & (y < camera.height * depth)
        radius = np.minimum(self._radii * abs(float(camera.fx)) / depth, _WIDEST) + 2.5
        drawing = ENTRY_COST * (1 + 2 * radius / _TILE) ** 2 + PAIR_COST * np.pi * radius**2
        return self.weights * (GAUSSIAN_COST + np.where(shown, drawing, 0))


class Balancer:
    """Keeps the partition, and the work that has been measured with it."""

    def __init__(self, ranks: int, by_work: bool) -> None:
        self._ranks, self._by_work = ranks, by_work
        self.partition: Partition | None = None
        self._cameras: deque[Camera] = deque(maxlen=MOST_STEPS)
        self._work: deque[np.ndarray] = deque(maxlen=MOST_STEPS)  # of the latest of those
        self._steps, self._next_check = 0, FEWEST_STEPS

    def record(self, camera: Camera, work: np.ndarray) -> None:
        self._cameras.append(camera)
        self._work.append(work)
        self._steps += 1

    def is_due(self) -> bool:
        """Whether to cut again between densifications. It looks ever less often, since moving costs
        time, and the limit on a rank's Gaussians may rule out any gain."""
        if self._steps < self._next_check:
            return False
        self._next_check = self._steps + min(2 * self._steps, MOST_STEPS)
        return self._is_uneven()

    def update(self, survey: Survey) -> Partition:
        """Cuts space again if need be, and returns the partition."""
        self._survey, old = survey, self.partition
        limit = FULLEST if self._by_work and self._cameras else 1
        if old is None or self._is_uneven() or self._fullest(old) > limit * SLACK:
            self.partition = self._cut(limit)
            self._work.clear()
        assert self.partition
        self._owners = survey.owners(self.partition)
        return self.partition

    def predict(self, camera: Camera) -> np.ndarray:
        """Returns the work that a view will give each rank."""
        return np.bincount(self._owners, self._survey.costs(camera), self._ranks)

    def _is_uneven(self) -> bool:
        if not self._by_work or len(self._work) < FEWEST_STEPS:
            return False
        work = np.array(self._work)
        excess = work - TOLERANCE * work.mean(1, keepdims=True)
        # A few views may all happen to face one way.
        return bool((excess.mean(0) > excess.std(0) / np.sqrt(len(work))).any())

    def _fullest(self, partition: Partition) -> float:
        counts = np.bincount(self._survey.owners(partition), self._survey.weights, self._ranks)
        return counts.max() / max(counts.mean(), 1e-9)

    def _cut(self, limit: float) -> Partition:
        survey = self._survey
        if limit > 1 and len(survey.points):
            work, counts = self._shares_of_work(), survey.weights / survey.weights.sum()
            for share in np.arange(10, 0, -1) / 10:  # of the weight that goes by work
                weights = share * work + (1 - share) * counts
                partition = Partition.of(survey.points, weights, self._ranks, self.partition)
                if self._fullest(partition) <= limit:
                    return partition
        return Partition.of(survey.points, survey.weights, self._ranks, self.partition)

    def _shares_of_work(self) -> np.ndarray:
        """Spreads each rank's measured work over its part of the sample, by the predicted costs."""
        assert self.partition
        cameras = list(self._cameras)[:: -(-len(self._cameras) // CAMERAS)]
        costs = np.sum([self._survey.costs(camera) for camera in cameras], 0, float)
        if len(self._work) >= FEWEST_STEPS:
            owners = self._survey.owners(self.partition)
            costs *= (np.sum(self._work, 0) + 1)[owners] / np.bincount(owners, costs)[owners]
        return costs / costs.sum()
