"""The sharded CUDA path, as far as it can be shown without two cards.

On the strict card, several ranks talk through a mocked NCCL. A real card runs NCCL with a single
rank, and several ranks that share it over gloo.
"""

import json
import os
import subprocess
import sys

import pytest

from support import card_checks
from support.cards import NEEDS_EMULATOR, NEEDS_GPU
from support.forking import Forked
from support.ranks import on_ranks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")
ON_A_GPU = [(1, "nccl"), (2, "gloo"), (3, "gloo")]


def jobs(*strict, gpu=ON_A_GPU):
    """Each is a number of ranks and their transport."""
    cases = [pytest.param("strict", *job, marks=NEEDS_EMULATOR) for job in strict]
    cases += [pytest.param("gpu", *job, marks=NEEDS_GPU) for job in gpu]
    return pytest.mark.parametrize(("card", "workers", "transport"), cases)


@pytest.fixture
def check(card, workers, transport):
    def run(function, *arguments, **planned):
        setup = {"card": card, "workers": workers, "transport": transport, **planned}
        command = [sys.executable, "-m", "support.card_ranks", function.__name__, *arguments]
        environment = os.environ | {"SETUP": json.dumps(setup), "TILESPLAT_THREADS": "1"}
        with Forked(command, env=environment, stderr=subprocess.PIPE, text=True) as job:
            said = job.communicate()[1]
        assert job.returncode == 0, said

    return run


@jobs((2, "nccl"), (3, "nccl"), (2, "gloo"))
def test_first_steady_and_void_steps_are_one_cpu_s(check):
    check(card_checks.steps)


@jobs((2, "nccl"), gpu=[(2, "gloo")])
def test_layers_travel_as_half_floats(check):
    check(card_checks.halves)


@jobs((3, "nccl"))
def test_surfaces_and_custom_losses_take_one_cpu_s_steps(check):
    check(card_checks.surfaces_and_custom_losses)


@jobs((2, "nccl"), gpu=ON_A_GPU[:2])
@pytest.mark.parametrize("home", ["memory", "files"])
def test_paged_steps_are_one_cpu_s(check, home, tmp_path):
    folder = str(tmp_path) if home == "files" else None
    check(card_checks.paging, max_resident=256, page_folder=folder)


@jobs((3, "nccl"))
def test_a_run_densifies_resumes_and_draws(check, tiny_folder, tmp_path):
    check(card_checks.a_short_run, tiny_folder, tmp_path)


@jobs((2, "nccl"), gpu=[(2, "gloo")])
def test_a_paged_run_densifies_resumes_and_draws(check, tiny_folder, tmp_path):
    check(card_checks.a_short_run, tiny_folder, tmp_path, max_resident=256)


@jobs()
def test_a_whole_run_ends_as_one_card_s(check, tiny_folder):
    check(card_checks.a_whole_run, tiny_folder)


@jobs((1, "nccl"), gpu=ON_A_GPU[:1])
def test_nccl_carries_rows_from_a_rank_to_itself(check):
    check(card_checks.rows_to_itself)


@jobs((3, "nccl"))
def test_shards_draw_and_differentiate_as_one_process(card, workers, transport, tmp_path):
    on_ranks(workers, tmp_path, card_checks.shards, card, transport)
