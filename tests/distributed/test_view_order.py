"""The order of a pass over the photos of a paged scene."""

import numpy as np

from tilesplat.distributed import view_order
from tilesplat.distributed.messages import Report
from tilesplat.distributed.view_order import LONGEST_RUN, in_runs
from tilesplat.splat.rendering.framing import look_at

PLACES = 10


def street(photos):
    """Boxes in a row, and shuffled cameras that each look down on one of them."""
    places = np.random.default_rng(0).permutation(photos) % PLACES
    eyes = [np.array([10.0 * place, -3, 0]) for place in places]
    cameras = [look_at(eye, eye + np.array([0, 1, 0]), (0, 0, 1), 0.5, 40, 30) for eye in eyes]
    bounds = np.array([[[10 * i - 1, -1, -1], [10 * i + 1, 1, 1]] for i in range(PLACES)])
    return places, cameras, bounds


def test_views_of_one_place_come_in_short_runs_and_each_comes_once():
    places, cameras, bounds = street(PLACES * LONGEST_RUN * 3)
    order = in_runs(cameras, bounds, np.full(PLACES, 100), 250)
    assert sorted(order) == list(range(len(cameras)))
    runs = places[order].reshape(-1, LONGEST_RUN)
    assert (runs == runs[:, :1]).all()
    assert np.count_nonzero(np.diff(runs[:, 0])) > 2 * PLACES  # and the runs are still shuffled


def test_a_long_pass_is_ordered_a_window_at_a_time(monkeypatch):
    monkeypatch.setattr(view_order, "WINDOW", 50)
    places, cameras, bounds = street(120)
    report = Report([100] * PLACES, bounds.tolist(), {}, {}, None, (0, 0))
    order = np.array(view_order.order_for_paging(cameras, [report], 250))
    assert sorted(order) == list(range(120)) and (order // 50 == np.arange(120) // 50).all()
    assert np.count_nonzero(np.diff(places[order])) < 60


def test_views_that_do_not_fit_or_that_share_nothing_stay_shuffled():
    for photos, limit in (50, 40), (PLACES, 250):
        _, cameras, bounds = street(photos)
        assert in_runs(cameras, bounds, np.full(PLACES, 100), limit) == list(range(photos))
