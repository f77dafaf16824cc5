"""`--workers`, `--max-resident` and torchrun, with real processes."""

import json
import os
import re
import runpy
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tilesplat.codec import read_scene
from tilesplat.distributed.balance import FULLEST
from tilesplat.splat.train.checkpoint import read_checkpoint

from support.commands import BIN
from support.forking import Forked

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
    pytest.mark.usefixtures("forking"),
]
RUN = "--steps", "260", "--eval", "--max-gaussians", "1001", "--backend", "cpu"
ON_LOOPBACK = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.fixture(scope="module")
def alone(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    assert Forked([BIN / "train-scene", tiny_folder, "-o", folder, *RUN]).wait() == 0
    return folder


@pytest.mark.parametrize(
    "flags",
    [
        ("--workers", 3),
        ("--workers", 3, "--without", "balance"),
        ("--max-resident", 256),
        ("--workers", 2, "--max-resident", 400),
    ],
    ids=str,
)
def test_a_spread_run_ends_as_one_device_s(tilesplat, tiny_folder, tmp_path, alone, flags):
    assert tilesplat("train-scene", tiny_folder, "-o", tmp_path, *RUN, *flags).code == 0
    found, expected = metrics(tmp_path), metrics(alone)
    assert found["psnr"] == pytest.approx(expected["psnr"], abs=0.5)
    counts = found["workers"]["gaussians"]
    assert len(read_scene(tmp_path)) == found["gaussians"] == sum(counts) == expected["gaussians"]
    fullest = FULLEST if flags == ("--workers", 3) else 1  # with room, space is cut by work
    assert max(counts) <= 1.1 * fullest * sum(counts) / len(counts)
    if "--max-resident" in flags:
        assert found["workers"]["work"]["most resident"] <= flags[-1]
    assert not list(tmp_path.glob(".*"))


def test_a_sharded_scene_renders_as_a_whole_one(tilesplat, alone, tmp_path):
    pictures = []
    for name, flags in ("one", []), ("many", ["--workers", 2, "--max-resident", 300]):
        drawing = "-o", tmp_path / name, "--cameras", alone, "--depth", "--backend", "cpu"
        assert tilesplat("render-scene", alone, *drawing, *flags).code == 0
        files = sorted((tmp_path / name).glob("*.png"))
        pictures.append(np.array([np.asarray(Image.open(file)) for file in files], float))
    assert pictures[0].std() > 10
    assert np.square(pictures[0] - pictures[1]).mean() < 0.1


def started(tiny_folder, folder, workers):
    """A long run that has its first checkpoint, and the other workers, which start afresh."""
    flags = "--steps=100000", f"--workers={workers}", "--backend=cpu"
    command = [BIN / "train-scene", tiny_folder, "-o", folder, *flags]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    assert any(line.startswith("Training") for line in process.stderr)
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
    return process, [int(pid) for pid in children.split()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def listening_addresses(pid):
    links = [os.path.realpath(file) for file in Path(f"/proc/{pid}/fd").iterdir()]
    inodes = set(re.findall(r"socket:\[(\d+)\]", " ".join(links)))
    tables = (table for table in Path("/proc/net").glob("tcp*"))
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and row[9] in inodes}


def test_workers_listen_on_loopback_only_and_end_with_the_command(tiny_folder, tmp_path):
    process, children = started(tiny_folder, tmp_path, 2)
    assert set().union(*map(listening_addresses, (process.pid, *children))) == {"0100007F"}
    assert sum(bool(listening_addresses(pid)) for pid in children) == 1  # and a monitor does not
    process.kill()
    assert "worker 0 was killed" in process.communicate(timeout=60)[1]  # they share its stderr
    while any(map(is_running, children)):
        time.sleep(0.05)
    assert read_checkpoint(tmp_path / "checkpoint.safetensors").state.step == 0


def test_ctrl_c_saves_and_the_run_goes_on_with_other_workers(tilesplat, tiny_folder, tmp_path):
    process, _ = started(tiny_folder, tmp_path, 2)
    process.send_signal(signal.SIGINT)
    assert "--resume --workers 2" in process.communicate(timeout=60)[1]
    steps = read_checkpoint(tmp_path / "checkpoint.safetensors").state.step
    assert steps > 0
    more = "--steps", steps + 7, "--workers", 3
    assert tilesplat("train-scene", "-o", tmp_path, "--resume", *more).code == 0
    assert metrics(tmp_path)["steps"] == steps + 7


def torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
    return subprocess.Popen([*command, *map(str, arguments)], env=ON_LOOPBACK)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_two_torchrun_launchers_train_one_scene(tiny_folder, tmp_path, alone):
    """Only the first has the photos."""
    job = "--nnodes", 2, "--master-port", free_port(), "--no-python"
    nodes = [
        torchrun(
            *job,
            "--node-rank",
            node,
            BIN / "train-scene",
            capture,
            "-o",
            tmp_path / str(node),
            *RUN,
        )
        for node, capture in enumerate([tiny_folder, tmp_path / "elsewhere"])
    ]
    assert [node.wait(timeout=300) for node in nodes] == [0, 0]
    found = metrics(tmp_path / "0")
    assert len(found["workers"]["gaussians"]) == 2
    assert found["psnr"] == pytest.approx(metrics(alone)["psnr"], abs=0.5)


def test_the_example_loop_trains_alike_on_one_rank_and_on_two(tiny_folder, tmp_path, monkeypatch):
    example = Path(__file__).parents[2] / "examples" / "own_loop.py"
    job = "--nproc-per-node", 2, "--master-port", free_port()
    assert torchrun(*job, example, tiny_folder, tmp_path / "2.ply").wait(300) == 0
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for name in "init_process_group", "destroy_process_group":  # which leaves a single rank
        monkeypatch.setattr(torch.distributed, name, lambda **_: None)
    runpy.run_path(str(example))["main"](tiny_folder, tmp_path / "1.ply")
    one, two = (read_scene(tmp_path / f"{ranks}.ply") for ranks in (1, 2))
    assert len(one) == len(two)
    assert one.sh.std() > 0.3
    nearest = torch.cdist(one.means, two.means).argmin(1)
    assert (one.sh - two.sh[nearest]).abs().median() < 0.02


def test_more_workers_than_gpus_is_explained_first(tilesplat, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    result = tilesplat("train-scene", tmp_path / "unread", "-o", tmp_path / "out", "--workers", 3)
    assert result.code == 2
    assert "3 workers need a GPU each, and this machine has 2" in result.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--workers", 0], "--workers"),
        (["--max-resident", 3], "256 or more"),
        (["--max-resident", 256, "--max-gaussians", 10**6], "7,813 or more"),
        (["--without", "geometric"], "it is for --workers"),
        (["--page-dir", "."], "it is for --max-resident"),
        (["--max-resident", 999, "--page-dir", "/nowhere"], "/nowhere"),
        (["--workers", 2, "--backend", "reference"], "choose from auto, cpu, cuda"),
    ],
)
def test_senseless_flags_are_refused(tilesplat, tiny_folder, tmp_path, flags, words):
    result = tilesplat("train-scene", tiny_folder, "-o", tmp_path / "out", *flags)
    assert (result.code, words in result.err) == (2, True)
