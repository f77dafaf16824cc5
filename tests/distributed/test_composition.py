"""Several real processes draw, differentiate and densify a scene as one does."""

import pytest

from support import sharded_checks
from support.cards import NEEDS_EMULATOR
from support.ranks import on_ranks


@pytest.mark.parametrize("size", [2, 3, 4])
def test_pictures_and_gradients_match_one_process(size, tmp_path):
    on_ranks(size, tmp_path, sharded_checks.composition)


@pytest.mark.parametrize(
    ("size", "name"), [(2, "inria_sh3.ply"), (3, "playbot_small.ply"), (4, "guitar.compressed.ply")]
)
def test_real_scenes_match_one_process(size, name, data, tmp_path):
    on_ranks(size, tmp_path, sharded_checks.real_scene, data / "scenes" / name)


@NEEDS_EMULATOR
def test_the_cuda_kernels_clip_and_compose_as_the_cpu_does(tmp_path):
    on_ranks(2, tmp_path, sharded_checks.composition_on_a_card)


def test_degenerate_gaussians_and_awkward_calls_match_one_process(tmp_path):
    on_ranks(3, tmp_path, sharded_checks.awkward_calls)


def test_torch_s_default_type_and_device_change_nothing(tmp_path):
    on_ranks(2, tmp_path, sharded_checks.under_other_defaults)


def test_balancing_moves_the_optimizer_s_state_too(tmp_path):
    on_ranks(3, tmp_path, sharded_checks.optimizer_state_moves)


def test_densification_in_one_shard_is_rebalanced_under_one_cap(tmp_path):
    on_ranks(3, tmp_path, sharded_checks.unbalanced_densification, tmp_path)
