"""`python -m support.faulty_rank ARGUMENTS`: train-scene, or one of its workers, with a fault.

SETUP in the environment is JSON. With `cards`, the machine pretends to have that many GPUs, unless
this is the rank `without_card`: the CPU does the work, and a mocked NCCL carries it. `fault` is
what goes wrong, on which rank, and when. The timeouts are short.
"""

import ctypes
import itertools
import json
import os
import resource
import runpy
import signal
import subprocess
import sys
import time
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import psutil
import torch
import torch.distributed as dist

from tilesplat.codec.run import saving
from tilesplat.distributed import (
    checkpoint,
    messages,
    plan,
    process_group,
    watchdog,
    worker,
)
from tilesplat.distributed.comm import Communicator
from tilesplat.scripts import cli
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.train.trainer import Trainer

from support.mock_nccl import Nccl, hang, mock_nccl
from support.ranks import is_worker, start_workers_as

FROZEN_SECONDS = 1.0
STALL = timedelta(seconds=2)
WAITS_BEFORE = 5
MOMENTS = {"step": messages.Train, "rebalancing": messages.ApplyEdit, "save": messages.WriteRows}


def starve():
    """The process may grow by 100 MB, and asks for more, as for a scene that has grown."""
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8, -1))
    torch.zeros(10**9)


def pause_often():
    once = f"kill -STOP $PPID; sleep {FROZEN_SECONDS / 5}; kill -CONT $PPID; sleep 0.1;"
    pausing = subprocess.Popen(["sh", "-c", 6 * once])
    while pausing.poll() is None:  # it works in between
        pass


FAULTS = {
    "kill": partial(signal.raise_signal, signal.SIGKILL),
    "stop": lambda: signal.raise_signal(signal.SIGSTOP) or time.sleep(3 * watchdog.POLL_SECONDS),
    "hang": hang,
    "memory": starve,
    "disk": partial(resource.setrlimit, resource.RLIMIT_FSIZE, (4096, -1)),
    "gil": lambda: ctypes.PyDLL(None).usleep(int(2e6 * FROZEN_SECONDS)),
    "pause": pause_often,
}


def strike(fault, moment):
    """Once, after the run's first steps. A step is struck between two of its exchanges."""
    usual, seen, waits = worker.Worker.handle, set(), itertools.count()

    def wait_for(self, requests, usual=Communicator.wait_for):
        if next(waits) == WAITS_BEFORE:
            FAULTS[fault]()
        usual(self, requests)

    def handle(self, message, *local):
        if messages.Train in seen and isinstance(message, MOMENTS[moment]):
            worker.Worker.handle = usual
            if moment == "step":
                self.comm.wait_for = partial(wait_for, self.comm)
            else:
                FAULTS[fault]()
        seen.add(type(message))
        return usual(self, message, *local)

    worker.Worker.handle = handle


def lose_patience():
    """After the first steps, since the ranks of a busy machine take a while to meet."""

    def handle(self, message, *local, usual=worker.Worker.handle):
        result = usual(self, message, *local)
        if isinstance(message, messages.Train):
            process_group.WORK_TIMEOUT = self.comm.timeout = STALL
            dist.distributed_c10d._set_pg_timeout(STALL)
        return result

    worker.Worker.handle = handle


def bring_about(moment):
    """A short run would neither save nor rebalance between its steps."""

    def steps(self, usual=Trainer.steps):
        for progress in usual(self):
            yield progress
            self.model.keep_most_opaque(len(self.model) - 1)

    if moment == "rebalancing":
        Trainer.steps = steps
    saving.Saver.is_due = lambda _: moment == "save"
    checkpoint.BLOCK_BYTES = 512  # so that the ranks write their own parts of a small one


def pretend_cards(count):
    def get_backend(name, *_, **__):
        return SimpleNamespace(name=("cuda" if count else "cpu") if name == "auto" else name)

    def new_group(*arguments, usual=Nccl.new_group, **named):
        print(f"group: {named['backend']}", file=sys.stderr)
        return usual(*arguments, **named)

    torch.cuda.device_count, torch.cuda.set_device = lambda: count, lambda _: None
    plan.get_fused_backend, process_group._backend = get_backend, lambda *_: CpuBackend()
    Nccl.new_group = new_group


def main(cards=0, without_card=None, fault=(None, None, None)):
    rank = json.loads(sys.argv[1])[0] if is_worker() else int(os.environ.get("RANK", 0))
    start_workers_as(__spec__.name)
    watchdog.FROZEN_SECONDS, watchdog.GRACE_SECONDS = FROZEN_SECONDS, 3.0
    if fault[0] == "hang":
        lose_patience()
    pretend_cards(0 if rank == without_card else cards)
    bring_about(fault[2])
    if rank == fault[1]:
        strike(fault[0], fault[2])
    with mock_nccl():
        if is_worker():
            runpy.run_module("tilesplat.distributed", run_name="__main__")
        else:
            cli.train_scene_main()


if __name__ == "__main__":
    main(**json.loads(os.environ["SETUP"]))
