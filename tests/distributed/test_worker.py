"""The sharded training step and paging, in one process."""

from dataclasses import replace

import pytest
import torch

from tilesplat.distributed.comm import Communicator
from tilesplat.distributed.model import ShardedModel
from tilesplat.distributed.process_group import ProcessGroup
from tilesplat.distributed.processes import WorkerProcesses
from tilesplat.distributed.worker import Worker
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.backends.cuda.backend import CudaBackend
from tilesplat.splat.backends.selfcheck import random_params_and_steps, run_step

from support.cards import CARDS, make_card
from support.sharded_checks import assert_same_sharded_step
from support.training import SURFACE, depth_and_alpha_loss


@pytest.fixture(params=["cpu", *CARDS])
def backend(request):
    on_cpu = request.param == "cpu"
    return CpuBackend() if on_cpu else CudaBackend(make_card(request.param))


@pytest.mark.parametrize(("paging", "more"), [(None, False), ("disk", False), ("memory", True)])
def test_a_step_over_cells_is_the_fused_step(backend, paging, more, tmp_path):
    """With `more`, the step trains surfaces and has a custom loss."""
    expected, (step, *_) = random_params_and_steps(alpha=True, mask=True, corrected=True)
    step, losses = (replace(step, surface=SURFACE), [depth_and_alpha_loss]) if more else (step, [])
    limit, folder = len(expected) // 2 if paging else None, tmp_path
    if paging == "memory" and backend.name == "cuda":
        folder = None
    worker = Worker(Communicator(backend.device), backend, limit, folder)
    scene = ShardedModel(ProcessGroup(worker, Communicator(torch.device("cpu")), WorkerProcesses()))
    scene.fill(expected)
    fused = run_step(CpuBackend(), expected, step, losses)
    assert_same_sharded_step(scene, expected, step, fused, losses)
    assert 0 < scene.figures()["work"]["most resident"] <= (limit or len(expected))
    assert bool(list(tmp_path.iterdir())) == bool(limit and folder)
