"""A k-d tree that cuts space into boxes, called cells. A rank's cells form a box too."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .comm import Communicator

SAMPLES_PER_CELL = 4096  # so a cell is within a few percent of its share


@dataclass(frozen=True)
class _Cut:
    axis: int
    plane: float  # a point on it belongs to the cell above
    middle: int  # the first cell above


class Partition:
    def __init__(self, points: np.ndarray, weights: np.ndarray, ranks: int, per_rank: int) -> None:
        """Cuts space so that each cell has an equal share of the points' weight."""
        self.per_rank = per_rank
        self.boxes = np.empty((ranks * per_rank, 2, 3), np.float32)  # the outer ones are unbounded
        self._cuts: dict[range, _Cut] = {}
        everywhere = np.array([[-np.inf] * 3, [np.inf] * 3], np.float32)
        self._cut(range(len(self.boxes)), everywhere, points, weights)

    @staticmethod
    def agreed(comm: Communicator, sample: Tensor, count: int, per_rank: int) -> "Partition":
        """Returns one partition for all ranks. Each gives a `sample` [S, 3] of `count` means."""
        weighted = torch.nn.functional.pad(sample.cpu(), (0, 1), value=count / max(len(sample), 1))
        samples = torch.cat(comm.all_gather("balance", weighted)).numpy()
        samples = samples[np.isfinite(samples).all(1)]
        return Partition(samples[:, :3], samples[:, 3].astype(float), comm.size, per_rank)

    def cells_of(self, rank: int) -> range:
        return range(rank * self.per_rank, (rank + 1) * self.per_rank)

    def box_of(self, rank: int) -> np.ndarray:
        boxes = self.boxes[self.cells_of(rank)]
        return np.stack([boxes[:, 0].min(0), boxes[:, 1].max(0)])

    def locate(self, points: Tensor) -> Tensor:
        """Returns the cell of each point [N, 3]."""
        cells = torch.zeros(len(points), dtype=torch.int64, device=points.device)
        for span, cut in self._cuts.items():  # parents come first
            cells[(cells == span.start) & (points[:, cut.axis] >= cut.plane)] = cut.middle
        return cells

    def front_to_back(self, eye: np.ndarray, cells: range | None = None) -> list[int]:
        """Returns the cells in an order that holds for every ray from `eye`, since a ray can cross
        a splitting plane only away from the eye's side."""
        cells = range(len(self.boxes)) if cells is None else cells
        if (cut := self._cuts.get(cells)) is None:
            return list(cells)
        halves = [range(cells.start, cut.middle), range(cut.middle, cells.stop)]
        near, far = halves if eye[cut.axis] < cut.plane else halves[::-1]
        return self.front_to_back(eye, near) + self.front_to_back(eye, far)

    def _cut(self, cells: range, box: np.ndarray, points: np.ndarray, weights: np.ndarray) -> None:
        if len(cells) == 1:
            self.boxes[cells.start] = box
            return
        unit = self.per_rank if len(cells) > self.per_rank else 1
        below = len(cells) // unit // 2 * unit
        axis, plane = 0, np.clip(0, *box[:, 0])
        if len(points):
            axis = int(np.ptp(np.quantile(points, [0.1, 0.9], axis=0), axis=0).argmax())
            order = points[:, axis].argsort(kind="stable")
            shares = weights[order].cumsum() / weights.sum()
            place = min(int(np.searchsorted(shares, below / len(cells), "right")), len(order) - 1)
            plane = points[order[place], axis]
        self._cuts[cells] = _Cut(axis, float(plane), cells.start + below)
        above, lower, upper = points[:, axis] >= plane, box.copy(), box.copy()
        lower[1, axis] = upper[0, axis] = plane
        self._cut(cells[:below], lower, points[~above], weights[~above])
        self._cut(cells[below:], upper, points[above], weights[above])


def thinned(rows: Tensor, most: int) -> Tensor:
    """Returns at most `most` of the rows, evenly spaced."""
    places = torch.linspace(
        0, len(rows) - 1, min(most, len(rows)), dtype=torch.float64, device="cpu"
    )
    return rows[places.long()]
