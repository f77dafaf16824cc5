from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tilesplat.distributed import photos
from tilesplat.distributed.comm import Communicator
from tilesplat.distributed.model import ShardedModel
from tilesplat.distributed.process_group import ProcessGroup
from tilesplat.distributed.processes import WorkerProcesses
from tilesplat.distributed.worker import Worker
from tilesplat.splat import Settings, Trainer
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.backends.parameters import Parameters
from tilesplat.splat.backends.selfcheck import random_params_and_steps
from tilesplat.splat.backends.targets import target_of

from support.training import same_scene


def test_a_rank_keeps_only_the_photos_that_fit_and_trains_the_same(tiny, monkeypatch):
    def trained():
        comm = Communicator(torch.device("cpu"))
        worker = Worker(comm, CpuBackend(), None, None)
        model = ShardedModel(ProcessGroup(worker, comm, WorkerProcesses()))
        trainer = Trainer(
            tiny,
            Settings(steps=25, max_gaussians=200),
            backend=SimpleNamespace(new_model=lambda: model),
        )
        for _ in trainer.steps():
            pass
        return trainer.scene(), len(worker._scene.photos)

    expected, everything = trained()
    room = 2.5 * tiny.views[0].pixels.nbytes
    monkeypatch.setattr(photos, "memory_budget", lambda: room / photos.KEPT_SHARE)
    scene, kept = trained()
    assert (everything, kept) == (len(tiny.training_views), 2)
    assert same_scene(scene, expected)


@pytest.mark.parametrize("seed", range(8))
def test_a_batch_with_photos_at_several_sizes_equals_its_steps_one_by_one(
    seed, monkeypatch, tmp_path
):
    """Three photos, with and without alpha, masks, corrections, paging, and room to keep them."""
    random = np.random.default_rng(seed)
    alpha, mask, corrected = (bool(seed >> bit & 1) for bit in range(3))
    parameters, steps = random_params_and_steps(alpha=alpha, mask=mask, corrected=corrected)
    batch = [
        replace(steps[index], target=target_of(steps[index].target.view, random.choice([1, 2, 3])))
        for index in random.integers(0, len(steps), 14)
    ]
    room = [0, 1.2, 9][seed % 3] * steps[0].target.view.pixels.nbytes
    monkeypatch.setattr(photos, "memory_budget", lambda: room / photos.KEPT_SHARE)

    def trained(together):
        comm = Communicator(torch.device("cpu"))
        worker = Worker(comm, CpuBackend(), [None, 100][seed // 2 % 2], tmp_path)
        scene, losses = ShardedModel(ProcessGroup(worker, comm, WorkerProcesses())), []
        scene.fill(parameters.copy())
        for start in range(0, len(batch), together):
            for step in batch[start : start + together]:
                scene.start(step)
            losses += [outcome.loss for outcome in scene.outcomes(wait=True)]
            assert len(worker._scene.photos) <= (len(steps) if room else 0)
        return losses, Parameters.joined(list(scene.parameters().pieces())).rows()

    (expected, wanted), (losses, rows) = trained(1), trained(7)
    assert losses == expected and len(set(losses)) == len(batch)
    assert torch.equal(rows, wanted)
