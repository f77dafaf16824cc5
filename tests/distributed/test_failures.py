"""Ranks as a launcher starts them: real processes on loopback, with NCCL's habits mocked."""

import json
import os
import re
import runpy
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
import torch.distributed as dist

from tilesplat.distributed import Shards, rasterizer
from tilesplat.raster.cpu.kernels import CpuKernels

from support.forking import Forked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")
ROOT = Path(__file__).parents[2]
BRIEF = "--steps", 24, "--max-gaussians", 300
HUNG = 90  # seconds, past which a rank is taken never to end


@pytest.fixture
def launch(tmp_path):
    """Starts a rank for each fault."""
    started = []

    def start(faults, *arguments):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "TILESPLAT_THREADS": "1"}
        job |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(len(faults)))
        flags = [str(word) for word in ("-o", tmp_path / "run", *arguments)]
        for rank, fault in enumerate(faults):
            own = os.environ | job | dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank))
            command = [sys.executable, "-m", "support.faulty_rank", fault, *flags]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            started.append(Forked(command, env=own, **pipes))
        return started[-len(faults) :]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def ended(ranks):
    """Their exit codes, and what each said."""
    said = [rank.communicate(timeout=HUNG)[0] for rank in ranks]
    assert not any("Traceback" in text for text in said), said
    return [rank.returncode for rank in ranks], said


def test_a_sound_job_ends_cleanly_over_nccl(launch, tiny_folder):
    codes, said = ended(launch(["none", "none"], tiny_folder, *BRIEF))
    assert codes == [0, 0], said
    assert all("group: nccl" in text for text in said)


@pytest.mark.parametrize("full", [0, 1])
def test_a_rank_that_runs_out_of_memory_ends_all_with_its_name(launch, tiny_folder, full):
    faults = ["memory" if rank == full else "none" for rank in range(2)]
    codes, said = ended(launch(faults, tiny_folder, *BRIEF))
    assert codes == [1, 1]
    assert all(f"worker {full} ran out of memory" in text for text in said), said
    assert "--resume" in said[0]


def test_a_frozen_rank_ends_all_with_a_message(launch, tiny_folder):
    codes, said = ended(launch(["impatient", "freeze"], tiny_folder, *BRIEF))
    assert codes == [1, 1]
    assert all("a worker gave no answer" in text for text in said), said


def test_every_rank_takes_the_back_end_of_the_checkpoint(launch, tilesplat, tiny_folder, tmp_path):
    first = "-o", tmp_path / "run", "--steps", 4, "--max-gaussians", 300, "--backend", "cpu"
    assert tilesplat("train-scene", tiny_folder, *first).code == 0
    codes, said = ended(launch(["none", "none"], "--resume", "--steps", 9))
    assert codes == [0, 0]
    assert not any("group: nccl" in text for text in said)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["steps"] == 9


def test_a_machine_without_a_gpu_is_named_before_nccl_starts(launch, tiny_folder):
    codes, said = ended(launch(["none", "no-card"], tiny_folder, *BRIEF))
    assert codes == [2, 2]
    assert "worker 1: --backend: the job runs on GPUs, and this machine has none" in said[0]
    assert not any("group: nccl" in text for text in said)


def test_a_launched_job_on_one_machine_listens_on_loopback_only(launch, tiny_folder, monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    ranks = launch(["no-card", "no-card"], tiny_folder, "--steps", 10**5)
    assert any(line.startswith("Training") for line in ranks[0].stdout)
    for rank in ranks:
        sockets = psutil.Process(rank.pid).net_connections("tcp")
        assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize("more", [[], ["--check"]], ids=str)
def test_gpu_workers_are_refused_without_nccl(tilesplat, tiny_folder, tmp_path, monkeypatch, more):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(dist, "is_nccl_available", lambda: False)
    result = tilesplat("train-scene", tiny_folder, "-o", tmp_path, *BRIEF, "--workers", 2, *more)
    assert result.code == 2 and "NCCL" in result.err and "--max-resident" in result.err


def test_shards_makes_its_gpu_the_current_one(monkeypatch):
    current = []
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    monkeypatch.setattr(rasterizer, "load_kernels", lambda _: CpuKernels())
    Shards("cpu"), Shards("cuda:3")
    assert current == [torch.device("cuda:3")]


def test_the_example_chooses_its_gpu_before_it_joins(monkeypatch):
    calls = []

    def join(**_):
        calls.append("join")
        raise InterruptedError

    monkeypatch.setattr(os, "environ", {"LOCAL_RANK": "3"})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", calls.append)
    monkeypatch.setattr(dist, "init_process_group", join)
    with pytest.raises(InterruptedError):
        runpy.run_path(str(ROOT / "examples/own_loop.py"))["main"]("", "")
    assert calls == [torch.device("cuda:3"), "join"]


def test_the_slurm_recipe_gives_every_worker_a_core():
    """With an srun that, like that of 22.05, gives a task one core unless its flag says more."""
    script = re.search(r"#!/bin/bash\n.*?(?=```)", (ROOT / "docs/distributed.md").read_text(), re.S)
    asked = dict(re.findall(r"--([\w-]+)=(\S+)", " ".join(re.findall("#SBATCH.*", script[0]))))
    job = {"SLURM_NNODES": asked["nodes"], "SLURM_CPUS_PER_TASK": asked.get("cpus-per-task", "")}
    mocks = 'scontrol() { echo node1; }; srun() { echo "$@"; }\n'
    run = subprocess.run(["bash", "-c", mocks + script[0]], env=os.environ | job, stdout=-1)
    words = shlex.split(run.stdout.decode().replace("=", " "))
    cores = int(words[words.index("--cpus-per-task") + 1]) if "--cpus-per-task" in words else 1
    assert cores >= int(words[words.index("--nproc-per-node") + 1]) == int(asked["gpus-per-node"])
