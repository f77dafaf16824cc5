"""The sharded training step and paging, in one process."""

import pytest
import torch

from tilesplat.distributed.comm import Communicator
from tilesplat.distributed.model import ShardedModel
from tilesplat.distributed.process_group import ProcessGroup
from tilesplat.distributed.processes import WorkerProcesses
from tilesplat.distributed.worker import Worker
from tilesplat.splat.backends.camera_stats import disagreement
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.backends.cuda.backend import CudaBackend
from tilesplat.splat.backends.parameters import FIRST_MOMENT, STATISTICS, Parameters
from tilesplat.splat.backends.selfcheck import random_params_and_steps, run_step

from support.cards import CARDS, make_card


@pytest.fixture(params=["cpu", *CARDS])
def backend(request):
    on_cpu = request.param == "cpu"
    return CpuBackend() if on_cpu else CudaBackend(make_card(request.param))


@pytest.mark.parametrize("paging", [None, "memory", "disk"])
def test_a_step_over_cells_is_the_fused_step(backend, paging, tmp_path):
    expected, steps = random_params_and_steps(alpha=True, mask=True, corrected=True)
    limit = len(expected) // 2 if paging else None
    worker = Worker(
        Communicator(backend.device), backend, limit, tmp_path if paging == "disk" else None
    )
    scene = ShardedModel(ProcessGroup(worker, Communicator(torch.device("cpu")), WorkerProcesses()))
    scene.fill(expected)
    scene.start(steps[0])
    [outcome] = scene.outcomes(wait=True)
    fused = run_step(CpuBackend(), expected, steps[0])
    assert outcome.loss == pytest.approx(fused.loss, rel=1e-4)
    assert disagreement(outcome.camera_stats.sums, fused.camera_stats.sums) < 2e-3
    found = Parameters.joined(list(scene.table().pieces()))
    order = torch.cdist(expected.values[:], found.values[:]).argmin(1)
    for fields in FIRST_MOMENT, STATISTICS:
        wanted = expected.state[fields]
        assert (found.state[fields][order] - wanted).norm() < 2e-3 * wanted.norm()
    assert 0 < scene.figures()["work"]["most resident"] <= (limit or len(expected))
    assert bool(list(tmp_path.iterdir())) == (paging == "disk")
