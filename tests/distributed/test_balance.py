"""Cutting space by work, and grouping steps into rounds."""

from pathlib import Path

import numpy as np
import pytest
import torch

from tilesplat.distributed.balance import FULLEST, Balancer, Survey
from tilesplat.distributed.blending import ENTRY_COST, GAUSSIAN_COST, PAIR_COST
from tilesplat.distributed.messages import SAVINGS
from tilesplat.distributed.rounds import in_rounds
from tilesplat.scripts.bench.generated_scene import still_step
from tilesplat.scripts.bench.town import town, town_cameras
from tilesplat.scripts.flags.common import Saving
from tilesplat.splat import View
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.backends.parameters import GEOMETRY, Parameters
from tilesplat.splat.backends.selfcheck import run_step

RANKS, SCENE = 4, town(20_000)
CAMERAS = [camera.resized(160, 90) for camera in town_cameras(48)]


def survey():
    sample = Parameters.of(SCENE, 0).values[GEOMETRY][::3]
    return Survey(torch.nn.functional.pad(sample, (0, 1), value=3))


def work_of(partition, cameras):
    """What the kernels count when each cell's Gaussians are trained alone, [cameras, ranks]."""
    backend, owners, work = CpuBackend(), partition.locate(SCENE.means), []
    for rank in range(RANKS):
        own = Parameters.of(SCENE.select(owners == rank), 0)
        for camera in cameras:
            view = View("", Path(), camera, np.zeros((90, 160, 3), np.uint8))
            run_step(backend, own, still_step(SCENE, view))
            counts = backend.compositor.frame.counts()
            work.append(
                GAUSSIAN_COST * len(own) + ENTRY_COST * counts.entries + PAIR_COST * counts.pairs
            )
    return np.reshape(work, (RANKS, -1)).T


def trained(balancer, cameras):
    """Returns the busiest rank's work over the mean, and then cuts again."""
    work = work_of(balancer.partition, cameras)
    for photo, (camera, own) in enumerate(zip(cameras, work, strict=True)):
        balancer.record(photo, camera, own)
    balancer.update(survey())
    return work.sum(0).max() / work.sum(0).mean()


def fullest(balancer):
    return balancer.partition.locate(SCENE.means).bincount().max() * RANKS / len(SCENE)


def test_work_evens_out_and_the_cells_then_stay():
    (balancer := Balancer(RANKS, room=1e9)).update(survey())
    before, _, after = (trained(balancer, CAMERAS) for _ in range(3))
    settled = balancer.partition
    trained(balancer, CAMERAS)
    assert after < 1.06 < 1.15 < before and balancer.partition is settled


@pytest.mark.parametrize(
    ("room", "least", "most"),
    [(1e9, 1.5, FULLEST + 0.05), (6500, 1.1, 1.35), (100, 1, 1.05), (0, 1, 1.05)],
)
def test_no_rank_is_overfilled_when_the_cameras_keep_to_one_corner(room, least, most):
    (balancer := Balancer(RANKS, room)).update(survey())
    for _ in range(2):
        trained(balancer, CAMERAS[1:2])
    assert least <= fullest(balancer) <= most


def test_a_view_s_work_is_predicted_rank_by_rank():
    (balancer := Balancer(RANKS, room=1e9)).update(survey())
    predicted = [balancer.predict(*numbered) for numbered in enumerate(CAMERAS)]
    measured = work_of(balancer.partition, CAMERAS)
    assert np.corrcoef(np.ravel(predicted), measured.ravel())[0, 1] > 0.85


@pytest.mark.parametrize("seed", range(10))
def test_rounds_hold_every_step_once_and_overload_no_rank(seed):
    random, most = np.random.default_rng(seed), 1 + seed % 2
    work = random.random((40, 6)) * (random.random((40, 6)) < 0.3)
    work[np.arange(40), random.integers(6, size=40)] += 0.1
    rounds = in_rounds(work, most)
    assert sorted(step for together in rounds for step in together) == list(range(40))
    assert all(np.count_nonzero(work[together], 0).max() <= most for together in rounds)
    assert len(rounds) < 1.3 * np.count_nonzero(work, 0).max() / most + 1


def test_views_that_are_heavy_for_different_ranks_share_a_round():
    work = np.array([[9, 1], [8, 2], [2, 8], [1, 9]])
    assert in_rounds(work, 2) == [[0, 3], [1, 2]]


def test_the_commands_offer_every_saving():
    assert set(Saving) == set(SAVINGS)
