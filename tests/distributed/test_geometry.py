"""Cells and their order, against brute force."""

import numpy as np
import pytest
import torch

from tilesplat.distributed.partition import Partition


@pytest.mark.parametrize("ranks", [1, 2, 3, 7, 15])
def test_cells_are_even_and_every_ray_meets_them_in_the_given_order(ranks):
    random = np.random.default_rng(ranks)
    points = (random.normal(size=(4000, 3)) ** 3).astype(np.float32)
    partition = Partition.of(points, np.ones(4000), ranks)
    cells = partition.locate(torch.from_numpy(points)).numpy()
    assert np.ptp(np.bincount(cells)) <= 4
    boxes = partition.boxes[cells]
    assert ((boxes[:, 0] <= points) & (points < boxes[:, 1])).all()
    for eye in random.normal(size=(20, 3)):
        order = partition.front_to_back(eye)
        assert sorted(order) == list(range(ranks))
        rays = eye + np.logspace(-3, 2, 300)[:, None, None] * random.normal(size=(50, 3))
        met = partition.locate(torch.from_numpy(rays.reshape(-1, 3))).view(300, 50).numpy()
        assert (np.diff(np.argsort(order)[met], axis=0) >= 0).all()


@pytest.mark.parametrize("count", [0, 1, 50])
def test_no_points_or_identical_ones_still_cut_all_of_space(count):
    partition = Partition.of(np.ones((count, 3), np.float32), np.ones(count), 6)
    probes = torch.randn(500, 3, generator=torch.Generator().manual_seed(0)).numpy()[:, None] * 3
    inside = ((partition.boxes[:, 0] <= probes) & (probes < partition.boxes[:, 1])).all(-1)
    assert (inside.sum(1) == 1).all()
