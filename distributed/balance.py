"""Cutting space so that the ranks have equal work, as far as their memory allows.

The kernels count each rank's work in every step. A sample of the Gaussians says where that work
lies within each cell, and what a view that is yet to come will cost each rank.
"""

import numpy as np
import torch
from torch import Tensor

from ..splat.backends.parameters import LOG_SCALE, LOGIT, MEAN
from ..splat.camera import Camera
from .blending import ENTRY_COST, GAUSSIAN_COST, PAIR_COST
from .partition import Partition

FULLEST = 2.0  # the most Gaussians that a rank is given for the sake of speed, over the mean
SLACK = 1.1  # by which a rank may grow past its limit, before space is cut again
LEAST_GAIN = 1.02  # in speed, for which Gaussians move. It also ends a card's steady steps.
CAMERAS = 256  # that stand for all. They are the first to be trained, so they are a random choice.
# Steps between looks at the balance, apart from densifications: twice the run so far, within these.
SHORTEST_INTERVAL, LONGEST_INTERVAL = 32, 1024
DOUBT = 0.1  # of the mean rank's work: less than this says little of a cell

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

    def __init__(self, ranks: int, room: float) -> None:
        """A rank gets more than an equal share only up to `room` Gaussians. With no room at all,
        space is cut by counts."""
        self._ranks, self._room, self._by_work = ranks, room, room > 0
        self.partition: Partition | None = None
        self._cameras: dict[int, Camera] = {}  # by photo
        self._work: dict[int, np.ndarray] = {}  # of each rank, in some of those
        self._steps, self._next_look = 0, SHORTEST_INTERVAL

    @property
    def is_due(self) -> bool:
        return self._by_work and self._ranks > 1 and self._steps >= self._next_look

    def record(self, photo: int, camera: Camera, work: np.ndarray) -> None:
        self._steps += 1
        if self._by_work and (photo in self._cameras or len(self._cameras) < CAMERAS):
            self._cameras[photo], self._work[photo] = camera, work

    def update(self, survey: Survey) -> Partition:
        """Cuts space again if need be, and returns the partition."""
        self._next_look = self._steps + np.clip(
            2 * self._steps, SHORTEST_INTERVAL, LONGEST_INTERVAL
        )
        self._survey, old = survey, self.partition
        if old and self._cameras and self._ranks > 1 and len(survey.points):
            limit = np.clip(self._room * self._ranks / survey.weights.sum(), 1, FULLEST)
            new = self._cut_by_work(costs := self._costs(old), limit)
            pays = self._most(old, costs) > LEAST_GAIN * self._most(new, costs)
        else:
            new, limit, pays = self._cut(survey.weights), 1, False
        if old is None or pays or self._most(old, survey.weights) > SLACK * limit:
            self.partition, self._work = new, {}
        assert self.partition
        self._owners = survey.owners(self.partition)
        self._idle_work = GAUSSIAN_COST * np.bincount(self._owners, survey.weights, self._ranks)
        self._predicted: dict[int, tuple[int, np.ndarray]] = {}  # by photo, with its width
        return self.partition

    def predict(self, photo: int, camera: Camera) -> np.ndarray:
        """Returns the work that a view will give each rank."""
        if self._predicted.get(photo, [None])[0] != camera.width:
            work = np.bincount(self._owners, self._survey.costs(camera), self._ranks)
            self._predicted[photo] = camera.width, work
        return self._predicted[photo][1]

    def needs_all(self, photo: int, camera: Camera) -> bool:
        """Whether the sample alone shows that every rank has Gaussians in a view."""
        return bool((self.predict(photo, camera) > 1.01 * self._idle_work).all())

    def _costs(self, partition: Partition) -> np.ndarray:
        """Returns the sample's predicted costs over all the cameras, scaled within each cell to
        agree with the work that was measured there."""
        owners = self._survey.owners(partition)
        measured, others = np.zeros((2, len(owners)))
        for photo, camera in self._cameras.items():
            (measured if photo in self._work else others)[:] += self._survey.costs(camera)
        found, predicted = sum(self._work.values()), np.bincount(owners, measured, self._ranks)
        if not np.sum(found):
            return measured + others
        predicted *= np.sum(found) / predicted.sum()
        # A rank that has seen little so far keeps its prediction.
        factors = (found + DOUBT * predicted.mean()) / (predicted + DOUBT * predicted.mean())
        return (measured + others) * factors[owners]

    def _cut_by_work(self, costs: np.ndarray, limit: float) -> Partition:
        counts = self._survey.weights
        for share in np.arange(10, 0, -1) / 10:  # of the weight that goes by work
            partition = self._cut(share * costs / costs.sum() + (1 - share) * counts / counts.sum())
            if self._most(partition, counts) <= limit:
                return partition
        return self._cut(counts)

    def _cut(self, weights: np.ndarray) -> Partition:
        return Partition.of(self._survey.points, weights, self._ranks, self.partition)

    def _most(self, partition: Partition, weights: np.ndarray) -> float:
        """Returns the greatest weight of any rank, over the mean."""
        totals = np.bincount(self._survey.owners(partition), weights, self._ranks)
        return totals.max() / max(totals.mean(), 1e-9)
