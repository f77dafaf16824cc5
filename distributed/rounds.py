"""Which ranks a view needs, and which steps run at the same time."""

from collections.abc import Sequence

import numpy as np

from ..splat.camera import Camera
from .bounds import may_show
from .partition import Partition

# Steps that a rank has under way. Two let it work while messages travel, and let a view that is
# heavy for one rank share a round with one that is heavy for another. Both steps start from the
# same Gaussians, and each takes working memory.
IN_FLIGHT = 2


class Occupancy:
    """Where each rank's Gaussians can show, cell by cell."""

    def __init__(self, partition: Partition, bounds: Sequence[np.ndarray]) -> None:
        """`bounds` has boxes [B, 2, 3] for each rank."""
        parts, cells = [], partition.boxes
        for rank, boxes in enumerate(bounds):
            low = np.maximum(boxes[:, None, 0], cells[:, 0])
            high = np.minimum(boxes[:, None, 1], cells[:, 1])
            box, cell = np.nonzero((low <= high).all(-1))
            pairs = np.stack([np.full_like(cell, rank), cell], 1)
            parts.append((np.stack([low[box, cell], high[box, cell]], 1), pairs))
        self._boxes, self._ranks = (np.concatenate(part) for part in zip(*parts, strict=True))

    def ranks_for(self, camera: Camera) -> list[int]:
        """Returns the ranks that hold a Gaussian that may show, and those in whose cells it may."""
        return np.flatnonzero(
            np.bincount(self._ranks[may_show(camera, self._boxes)].ravel())
        ).tolist()


def in_rounds(work: np.ndarray, most: int) -> list[list[int]]:
    """Groups steps into rounds, in which no rank has more than `most`, and the ranks' work is even.

    `work` [steps, ranks] is zero where a rank takes no part. A round starts with the earliest step
    that is left, and takes whichever others leave the ranks least idle.
    """
    left, rounds = np.arange(len(work)), []
    while len(left):
        chosen, fitting = [int(left[0])], left[1:]
        while True:
            is_full = np.count_nonzero(work[chosen], 0) >= most
            if not len(fitting := fitting[~work[fitting][:, is_full].any(1)]):
                break
            totals = work[chosen].sum(0) + work[fitting]
            best = int((totals.sum(1) / totals.max(1)).argmax())
            chosen.append(int(fitting[best]))
            fitting = np.delete(fitting, best)
        rounds.append(chosen)
        left = left[~np.isin(left, chosen)]
    return rounds
