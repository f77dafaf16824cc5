"""Orders a pass over the photos so that a paged scene's pages are reused."""

from collections.abc import Sequence

import numpy as np

from ..splat.camera import Camera
from .bounds import may_show
from .messages import Report

# A run is a few views in a row that see much the same. Longer runs would save few more loads, and a
# part of the scene would forget its other photos during one.
LONGEST_RUN = 4
LEAST_REUSED = 0.5  # of what a view needs, for it to join a run


def order_for_paging(
    cameras: Sequence[Camera], reports: Sequence[Report], limit: int | None
) -> Sequence[int]:
    """Leaves the order as it is unless some rank has more Gaussians than its `limit`."""
    if not (paging := [report for report in reports if limit and sum(report.counts) > limit]):
        return range(len(cameras))
    assert limit
    bounds = np.concatenate([report.bounds for report in paging])
    counts = [sum(report.counts) / len(report.bounds) for report in paging for _ in report.bounds]
    return in_runs(cameras, bounds, np.array(counts), limit)


def in_runs(
    cameras: Sequence[Camera], bounds: np.ndarray, counts: np.ndarray, limit: int
) -> list[int]:
    """Returns an order of the `cameras`, which are shuffled. Each in turn starts a run, and draws
    forward the next ones that mostly need what the run has loaded, as long as all of that fits.

    `bounds` [B, 2, 3] are boxes around `counts` [B] Gaussians, of which `limit` can be resident.
    Views that need more than that stay in their shuffled order.
    """
    shown = np.array([may_show(camera, bounds) for camera in cameras])
    needs = (shown * counts).astype(np.float32)
    totals, waiting, order = needs.sum(1), np.ones(len(cameras), bool), []
    for view in range(len(cameras)):
        loaded = np.zeros(len(bounds), bool)
        for _ in range(LONGEST_RUN):
            if not waiting[view]:
                break
            order.append(view)
            waiting[view], loaded = False, loaded | shown[view]
            missing = needs @ ~loaded
            fits = missing + counts @ loaded <= limit
            joins = waiting & fits & (missing <= (1 - LEAST_REUSED) * totals)
            if joins.any():
                view = int(joins.argmax())
    return order
