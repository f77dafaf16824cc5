"""A k-d tree that cuts space into boxes, called cells: one for each rank."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# A cut keeps its axis until another is this much longer, since turning it moves half of a cell.
AXIS_LOYALTY = 1.5


class Cut(NamedTuple):
    """It divides the cells from `first` to `end` at their `middle`."""

    first: int
    end: int
    axis: int
    plane: float  # a point on it belongs to the cell above

    @property
    def middle(self) -> int:
        return (self.first + self.end) // 2


class Partition:
    def __init__(self, cuts: Sequence[Cut] = ()) -> None:
        """Each cut comes before those of its halves. Without any, there is one cell."""
        self.cuts, self._by_span = list(cuts), {cut[:2]: cut for cut in cuts}
        self.boxes = np.empty((len(cuts) + 1, 2, 3), np.float32)  # the outer ones are unbounded
        self.boxes[:, 0], self.boxes[:, 1] = -np.inf, np.inf
        for cut in cuts:
            self.boxes[cut.first : cut.middle, 1, cut.axis] = cut.plane
            self.boxes[cut.middle : cut.end, 0, cut.axis] = cut.plane

    @staticmethod
    def of(
        points: np.ndarray, weights: np.ndarray, ranks: int, before: "Partition | None" = None
    ) -> "Partition":
        """Cuts space so that each cell has an equal share of the points' weight. It stays close to
        the partition `before`, if it can."""
        cuts, earlier = [], before._by_span if before else {}

        def divide(first: int, end: int, box: np.ndarray, inside: np.ndarray) -> None:
            if end - first == 1:
                return
            cut = Cut(first, end, 0, float(np.clip(0, *box[:, 0])))
            if len(inside):
                extents = np.ptp(np.quantile(points[inside], [0.1, 0.9], axis=0), axis=0)
                if old := earlier.get((first, end)):
                    extents[old.axis] *= AXIS_LOYALTY
                axis = int(extents.argmax())
                order = inside[points[inside, axis].argsort(kind="stable")]
                total = weights[order].cumsum()
                place = total.searchsorted(
                    total[-1] * (cut.middle - first) / (end - first), "right"
                )
                cut = Cut(first, end, axis, float(points[order[min(place, len(order) - 1)], axis]))
            cuts.append(cut)
            above, lower, upper = points[inside, cut.axis] >= cut.plane, box.copy(), box.copy()
            lower[1, cut.axis] = upper[0, cut.axis] = cut.plane
            divide(first, cut.middle, lower, inside[~above])
            divide(cut.middle, end, upper, inside[above])

        divide(0, ranks, Partition().boxes[0], np.flatnonzero(np.isfinite(points).all(1)))
        return Partition(cuts)

    def locate(self, points: Tensor) -> Tensor:
        """Returns the cell of each point [N, 3]."""
        cells = torch.zeros(len(points), dtype=torch.int64, device=points.device)
        for cut in self.cuts:
            cells.masked_fill_(
                (cells == cut.first) & (points[:, cut.axis] >= cut.plane), cut.middle
            )
        return cells

    def front_to_back(self, eye: np.ndarray) -> list[int]:
        """Returns the cells in an order that holds for every ray from `eye`, since a ray can cross
        a splitting plane only away from the eye's side."""
        order, spans = [], [(0, len(self.boxes))]
        while spans:
            if (cut := self._by_span.get(span := spans.pop())) is None:
                order.append(span[0])
                continue
            halves = [(cut.first, cut.middle), (cut.middle, cut.end)]
            spans += halves[::-1] if eye[cut.axis] < cut.plane else halves
        return order
