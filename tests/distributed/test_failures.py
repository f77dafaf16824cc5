"""Ranks that fail, as `train-scene` meets them: real processes, over gloo or a mocked NCCL.

With TILESPLAT_ALL_FAULTS set, it tries every fault at every moment, in every form of job.
"""

import itertools
import json
import os
import re
import runpy
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
import torch.distributed as dist

from tilesplat.distributed import Shards, peers, rasterizer
from tilesplat.distributed.watchdog import Watchdog, stalled_rank
from tilesplat.raster.cpu.kernels import CpuKernels

from support.faulty_rank import FROZEN_SECONDS
from support.forking import Forked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")
ROOT = Path(__file__).parents[2]
STEPS = 24
BRIEF = "--steps", STEPS, "--max-gaussians", 600
HUNG = 90  # seconds, past which a rank is taken never to end
CAUSES = {
    "kill": "was killed",
    "stop": "was frozen by a signal",
    "hang": "gave no answer",
    "memory": "ran out of memory",
    "disk": r"failed: \S+page: File too large",
}
# The form of the job, its transport and its size; the fault, the rank that it strikes, and when.
FAILURES = [
    ("workers", "gloo", 3, "kill", 2, "step"),
    ("workers", "nccl", 2, "kill", 0, "save"),
    ("launched", "nccl", 3, "kill", 1, "rebalancing"),
    ("launched", "gloo", 2, "kill", 0, "step"),
    ("workers", "gloo", 3, "stop", 0, "rebalancing"),
    ("workers", "nccl", 2, "stop", 1, "step"),
    ("launched", "nccl", 3, "stop", 2, "save"),
    ("launched", "gloo", 3, "hang", 1, "step"),
    ("launched", "nccl", 2, "hang", 0, "step"),
    ("workers", "gloo", 2, "memory", 1, "rebalancing"),
    ("launched", "nccl", 2, "memory", 0, "step"),
    ("workers", "gloo", 2, "disk", 1, "rebalancing"),
    ("launched", "gloo", 2, "disk", 0, "rebalancing"),
]
if os.environ.get("TILESPLAT_ALL_FAULTS"):
    forms = ["workers", "launched"], ["gloo", "nccl"], [3]
    cases = itertools.product(*forms, CAUSES, [0, 2], ["step", "rebalancing", "save"])
    FAILURES = [case for case in cases if case[3] != "disk" or case[5] == "rebalancing"]


@pytest.fixture
def launch(tmp_path):
    """Starts a job, and returns its commands' processes. `setup` is for support/faulty_rank.py."""
    started = []

    def start(*arguments, form="launched", size=2, **setup):
        flags = ["-o", tmp_path / "run", *arguments]
        shared = os.environ | {"SETUP": json.dumps(setup), "TILESPLAT_THREADS": "1"}
        if form == "workers":
            flags, environments = [*flags, "--workers", size], [shared]
        else:
            with socket.create_server(("127.0.0.1", 0)) as listener:
                shared |= {
                    "MASTER_ADDR": "127.0.0.1",
                    "MASTER_PORT": str(listener.getsockname()[1]),
                }
            shared |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(size))
            environments = [shared | {"RANK": str(r), "LOCAL_RANK": str(r)} for r in range(size)]
        command = [sys.executable, "-m", "support.faulty_rank", *map(str, flags)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        for environment in environments:
            started.append(Forked(command, env=environment, start_new_session=True, **pipes))
        return started[-len(environments) :]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def ended(commands):
    """Their exit codes, and what each said. All the processes that they started have ended too."""
    said = [command.communicate(timeout=HUNG)[0] for command in commands]
    assert not any("Traceback" in text for text in said), said
    deadline = time.monotonic() + HUNG
    for pid in map(int, re.findall(r"process (\d+) started", "".join(said))):
        with suppress(psutil.NoSuchProcess):
            while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, f"process {pid} is left"
                time.sleep(0.05)
    return [command.returncode for command in commands], said


@pytest.mark.parametrize(("form", "transport", "size", "fault", "rank", "moment"), FAILURES)
def test_a_failure_ends_the_job_with_its_cause_and_the_run_resumes(
    launch, tilesplat, tiny_folder, tmp_path, form, transport, size, fault, rank, moment
):
    paging = ["--max-resident", 256, "--page-dir", tmp_path] if fault == "disk" else []
    flags, cards = [tiny_folder, *BRIEF, *paging], size if transport == "nccl" else 0
    commands = launch(*flags, form=form, size=size, cards=cards, fault=[fault, rank, moment])
    codes, said = ended(commands)
    for index, (code, text) in enumerate(zip(codes, said, strict=True)):
        is_killed = fault == "kill" and index == rank
        assert code == (-signal.SIGKILL if is_killed else 1), said
        if not (is_killed and form == "launched"):
            assert len(re.findall("^error: ", text, re.MULTILINE)) == 1, said
            assert re.search(f"error: worker {rank} {CAUSES[fault]}", text), said
    assert "--resume" in said[0] or codes[0] < 0
    assert tilesplat("train-scene", "-o", tmp_path / "run", "--resume", "--backend=cpu").code == 0
    assert json.loads((tmp_path / "run/metrics.json").read_text())["steps"] == STEPS


@pytest.mark.parametrize(("delay", "rank"), [("gil", 0), ("gil", 1), ("pause", 1)])
def test_a_rank_that_is_only_slow_is_waited_for(launch, tiny_folder, delay, rank):
    """It holds the GIL, or is stopped again and again, for longer than a frozen rank is allowed."""
    codes, said = ended(launch(tiny_folder, *BRIEF, cards=2, fault=[delay, rank, "step"]))
    assert codes == [0, 0], said
    assert all("group: nccl" in text for text in said)


@pytest.mark.parametrize(("form", "send"), [("workers", os.killpg), ("launched", os.kill)])
def test_a_job_that_was_suspended_goes_on(launch, tiny_folder, form, send):
    """As Ctrl-Z stops the command's process group, and as a scheduler stops all the ranks."""
    commands = launch(tiny_folder, "--steps", 60, "--max-gaussians", 600, form=form)
    assert any(line.startswith("Training") for line in commands[0].stdout)
    for number, seconds in (signal.SIGSTOP, 2 * FROZEN_SECONDS), (signal.SIGCONT, 0):
        for command in commands:
            send(command.pid, number)
        time.sleep(seconds)
    codes, said = ended(commands)
    assert not any(codes), said


def test_the_stalled_rank_is_the_one_that_waits_for_nobody():
    """Rank 0 waits for 3, which waits for 2. Rank 1 is idle, and so waits for 0."""
    posted = {0: {1: 4, 2: 5, 3: 6}, 1: {0: 5}, 2: {0: 5, 3: 1}, 3: {0: 5, 2: 2}}
    assert stalled_rank({rank: Counter(counts) for rank, counts in posted.items()}) == 2
    assert stalled_rank({0: Counter({1: 3}), 1: Counter({0: 3})}) is None


def test_only_a_rank_can_connect_to_the_watchdog(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = dist.HashStore()

    def join():
        address = tuple(json.loads(store.get("watchdog"))[:2])
        with socket.create_connection(address) as stranger:
            stranger.sendall(b"1" * 24)
        with peers.connected(1, 2, store, HUNG) as first:
            first.send("failure", "worker 1 said so")
        return address

    with ThreadPoolExecutor() as pool, Watchdog() as watchdog:
        joining = pool.submit(join)
        watchdog.connect(peers.connected(0, 2, store, HUNG))
        assert watchdog.first_cause() == "worker 1 said so"
        assert joining.result()[0] == "127.0.0.1"


def test_every_rank_takes_the_back_end_of_the_checkpoint(launch, tilesplat, tiny_folder, tmp_path):
    first = "-o", tmp_path / "run", "--steps", 4, "--max-gaussians", 300, "--backend", "cpu"
    assert tilesplat("train-scene", tiny_folder, *first).code == 0
    codes, said = ended(launch("--resume", "--steps", 9, cards=2))
    assert codes == [0, 0]
    assert not any("group: nccl" in text for text in said)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["steps"] == 9


def test_a_machine_without_a_gpu_is_named_before_nccl_starts(launch, tiny_folder):
    codes, said = ended(launch(tiny_folder, *BRIEF, cards=2, without_card=1))
    assert codes == [2, 2]
    assert "worker 1: --backend: the job runs on GPUs, and this machine has none" in said[0]
    assert not any("group: nccl" in text for text in said)


def test_a_launched_job_on_one_machine_listens_on_loopback_only(launch, tiny_folder, monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    ranks = launch(tiny_folder, "--steps", 10**5)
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
