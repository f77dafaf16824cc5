"""Orders a pass over the photos so that a paged scene's pages are reused."""

from collections.abc import Sequence

import numpy as np

from ..splat.camera import Camera
from .bounds import may_show
from .messages import Report

# A run is a few views in a row that see much the same. Longer runs save few more loads, and cost
# quality: a part of the scene forgets its other photos during one.
LONGEST_RUN = 4
LEAST_REUSED = 0.5  # of what a view needs, for it to join a run
WINDOW = 2048  # views, among which runs are sought. Each view is compared with all the others.


def order_for_paging(
    cameras: Sequence[Camera], reports: Sequence[Report], limit: int | None
) -> Sequence[int]:
    """Leaves the order as it is unless some rank has more Gaussians than its `limit`."""
    if not (paging := [report for report in reports if limit and sum(report.counts) > limit]):
        return range(len(cameras))
    assert limit
    bounds = np.concatenate([report.bounds for report in paging])
    counts = [sum(report.counts) / len(report.bounds) for report in paging for _ in report.bounds]
    return [
        first + view
        for first in range(0, len(cameras), WINDOW)
        for view in in_runs(cameras[first : first + WINDOW], bounds, np.array(counts), limit)
    ]


def in_runs(
    cameras: Sequence[Camera], bounds: np.ndarray, counts: np.ndarray, limit: int
) -> list[int]:
    """Returns an order of the `cameras`, which are shuffled. Each in turn starts a run, and each
    view of a run draws forward the first that mostly needs the same Gaussians.

    `bounds` [B, 2, 3] are boxes around `counts` [B] Gaussians, of which `limit` can be resident.
    Views that need far more than that gain nothing from any order, and stay as they are.
    """
    shown = np.array([may_show(camera, bounds) for camera in cameras])
    needs = (shown * counts).astype(np.float32)
    totals, waiting, runs = needs.sum(1), np.ones(len(cameras), bool), []
    for view in range(len(cameras)):
        run = []
        while waiting[view] and len(run) < LONGEST_RUN:
            run.append(view)
            waiting[view] = False
            # Of a view that does not fit, only a part is still resident afterwards.
            reused = needs @ shown[view] * min(1, limit / max(totals[view], 1))
            if (joins := waiting & (reused > LEAST_REUSED * totals)).any():
                view = int(joins.argmax())
        runs += [run] if run else []
    if len(runs) < len(cameras):  # or the views that join no run would crowd the pass's end
        runs = [runs[index] for index in np.random.default_rng(0).permutation(len(runs))]
    return [view for run in runs for view in run]
