"""When a trainer's steps go out to the ranks."""

import sys
from itertools import pairwise
from types import SimpleNamespace

import pytest

from tilesplat.distributed import Cluster, batches
from tilesplat.distributed.steps import StepRunner
from tilesplat.splat import Hyperparameters, Settings, Trainer
from tilesplat.splat.train import trainer as trainer_module

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")
NO_EDITS = {"max_gaussians": 100, "hyperparameters": Hyperparameters(densify_every=1000)}


@pytest.fixture
def cluster(forking):
    with Cluster(2, backend="cpu") as running:
        yield running


def test_slow_steps_keep_to_a_time_budget_and_report_often_and_quick_ones_fill_a_batch(
    cluster, tiny, monkeypatch
):
    """The clock moves only while the ranks train."""
    clock, train = SimpleNamespace(now=0.0, step=0.0, sizes=[]), StepRunner.train

    def slowly(runner, scene, batch, custom):
        clock.sizes.append(sum(map(len, batch.rounds)))
        clock.now += clock.step * clock.sizes[-1]
        return train(runner, scene, batch, custom)

    def run(step_seconds, **budget):
        clock.step, clock.sizes = step_seconds, []
        trainer = Trainer(tiny, Settings(**budget, **NO_EDITS), backend=cluster)
        return [progress.seconds for progress in trainer.steps()]

    monkeypatch.setattr(StepRunner, "train", slowly)
    for module in trainer_module, batches:
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    assert 20 <= run(0.5, seconds=20)[-1] <= 22
    assert max(b - a for a, b in pairwise(run(0.5, steps=50))) == trainer_module.LONGEST_BATCH
    run(0.01, steps=90)
    assert max(clock.sizes) == 32


def test_corrections_are_updated_from_every_step_of_their_pass(cluster, tiny, monkeypatch):
    trainer = Trainer(tiny, Settings(steps=90, refine_poses=True, **NO_EDITS), backend=cluster)
    cameras, recorded, missing = trainer.camera_optimizer, [], []
    monkeypatch.setattr(cameras, "record", recorded.append)
    monkeypatch.setattr(cameras, "update", lambda step, done: missing.append(step - len(recorded)))
    for _ in trainer.steps():
        pass
    assert missing == [0, 0]


def test_a_counter_that_stays_zero_is_still_reported(cluster, tiny):
    trainer = Trainer(tiny, Settings(steps=1, **NO_EDITS), backend=cluster)
    next(trainer.steps())
    assert trainer.model.figures()["work"]["tiles hidden"] == 0
