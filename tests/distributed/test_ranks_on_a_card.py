"""All that one card can show: NCCL with a single rank, and several ranks over gloo."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from tilesplat.distributed.model import ShardedModel
from tilesplat.distributed.plan import Plan
from tilesplat.distributed.process_group import start_group
from tilesplat.splat import Settings, Trainer
from tilesplat.splat.backends.registry import get_backend
from tilesplat.splat.backends.selfcheck import random_params_and_steps, run_step

from support import sharded_checks
from support.cards import NEEDS_GPU
from support.ranks import on_ranks
from support.training import SURFACE, depth_and_alpha_loss, psnr, train

pytestmark = NEEDS_GPU
RANKS = pytest.mark.parametrize(("size", "transport"), [(1, "nccl"), (2, "gloo")])


@RANKS
def test_a_step_and_a_whole_run_end_as_one_device_s(size, transport, tiny):
    settings = {"steps": 260, "max_gaussians": 1001}
    with start_group(Plan(size, "cuda", transport=transport)) as group:
        assert group.worker.comm.is_nccl == (transport == "nccl")
        assert group.worker.backend.device.type == "cuda"
        assert_same_steps(group)
        source = SimpleNamespace(new_model=lambda: ShardedModel(group))
        trainer = Trainer(tiny, Settings(**settings), backend=source)
        for _ in trainer.steps():
            pass
        found, counts = psnr(trainer), trainer.model.figures()["gaussians"]
    alone = train(tiny, backend=get_backend("cuda", training=True), **settings)
    assert found == pytest.approx(psnr(alone), abs=0.5)
    assert len(counts) == size and min(counts) > 0 and sum(counts) == len(alone.scene())


def assert_same_steps(group):
    for surface, losses in (None, []), (SURFACE, [depth_and_alpha_loss]):
        expected, (step, *_) = random_params_and_steps(alpha=True, mask=True, corrected=True)
        step, model = replace(step, surface=surface), ShardedModel(group)
        model.fill(expected)
        fused = run_step(get_backend("cuda", training=True), expected, step, losses)
        sharded_checks.assert_same_sharded_step(model, expected, step, fused, losses)


def test_nccl_carries_rows_from_a_rank_to_itself():
    """No run does that, but it is the call by which ranks on several cards swap their layers."""
    sent, received = torch.arange(12.0).view(4, 3), torch.zeros(4, 3)
    with start_group(Plan(1, "cuda", transport="nccl")) as group:
        group.worker.comm.send_receive("layers", {0: sent}, {0: received})
    assert received.equal(sent)


@RANKS
def test_shards_draw_and_differentiate_as_one_process(size, transport, tmp_path):
    on_ranks(size, tmp_path, sharded_checks.composition_on_a_gpu, transport)
