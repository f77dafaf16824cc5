"""A rank's pages: what they hold, and which of them a view is given."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tilesplat.distributed.comm import Communicator
from tilesplat.distributed.pages import make_pager
from tilesplat.distributed.partition import Partition
from tilesplat.distributed.shard import Shard
from tilesplat.raster.records import Options
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.backends.parameters import GEOMETRY, LOG_SCALE, MEAN, Parameters
from tilesplat.splat.rendering.framing import look_at

from support.scene_files import cloud

BACKEND, COUNT = CpuBackend(), 6001
FROM_ABOVE = look_at((7, -2, 7), (7, 0, 7), (0, 0, 1), 0.8, 40, 30)


def plain():
    """Flat ground, of which FROM_ABOVE sees a hundredth."""
    scene = cloud(COUNT, 0)
    return replace(scene, means=scene.means * torch.tensor([10, 0.01, 10]))


def shard_of(scene, folder, limit=2048):
    shard = Shard(Communicator(BACKEND.device), make_pager(BACKEND, limit, folder), 0)
    reused = torch.empty(100, shard.row_floats)
    for rows in Parameters.of(scene, 0).rows().split(100):
        shard.receive(reused[: len(rows)].copy_(rows))
    assert not len(shard.bounds())  # a report may be asked for now
    shard.rebalance(Partition.of(np.empty((0, 3)), np.empty(0), 1))
    return shard


def everything(shard):
    return Parameters.joined([shard.pager.read(page) for page in shard.pages])


def visible(parameters, camera):
    return int((BACKEND.project(parameters, camera, Options(), 0).boxes[0] > 0).sum())


def assert_nothing_is_missed(shard, camera):
    found = sum(visible(page(False), camera) for page in shard.pages_for(camera))
    assert found == visible(everything(shard), camera)
    return found


@pytest.mark.parametrize("limit", [None, 256, 2048])
def test_pages_hold_each_gaussian_once_even_if_it_is_nowhere(limit, tmp_path):
    scene = plain()
    scene.means[::50], scene.means[1::50], scene.log_scales[2::50] = torch.nan, torch.inf, 99
    scene.logit_opacities[:] = torch.arange(COUNT)
    shard, expected = shard_of(scene, tmp_path, limit), Parameters.of(scene, 0).rows()
    rows = everything(shard).rows()
    torch.testing.assert_close(
        rows[rows[:, 10].argsort()], expected, rtol=0, atol=0, equal_nan=True
    )
    assert len(list(tmp_path.iterdir())) == (len(shard.pages) if limit else 0)
    assert assert_nothing_is_missed(shard, FROM_ABOVE)
    sample = shard.sample(100)
    assert len(sample[:, 10].unique()) == 100
    torch.testing.assert_close(sample, expected[sample[:, 10].long(), GEOMETRY], equal_nan=True)


def test_a_few_huge_gaussians_do_not_bring_in_every_page(tmp_path):
    scene = plain()
    scene.log_scales[::60] = 2
    shard = shard_of(scene, tmp_path)
    assert assert_nothing_is_missed(shard, FROM_ABOVE) > 100
    assert sum(page.count for page in shard.pages_for(FROM_ABOVE)) < COUNT / 5


def test_bounds_follow_gaussians_that_drift_and_grow(tmp_path):
    """The whole plain moves into a view that saw none of it, at a pace like training's."""
    shard = shard_of(plain(), tmp_path)
    whole = look_at((0, -90, 0), (0, 0, 0), (0, 0, 1), 0.8, 40, 30)
    beside = look_at((13, -2, 0), (13, 0, 0), (0, 0, 1), 0.8, 40, 30)
    assert not shard.pages_for(beside)
    for _ in range(60):
        for page in reversed(shard.pages_for(whole)):
            blocks = page(True).values.blocks
            blocks[:, MEAN.start] += 0.03
            blocks[:, LOG_SCALE] += 0.01
        found = assert_nothing_is_missed(shard, beside)
    assert found
