"""Running one function on several ranks: real processes over gloo, on loopback."""

import multiprocessing.forkserver
import os
import subprocess
import sys
import traceback
from datetime import timedelta
from multiprocessing.connection import wait

import torch
import torch.distributed as dist

from .forking import CONTEXT, Forked


def on_ranks(size, folder, function, *arguments):
    """`function` is at the top of a support module. It fails by raising, on any rank."""
    meeting, failures = folder / f"meeting-{function.__name__}-{size}", CONTEXT.SimpleQueue()
    processes = [
        CONTEXT.Process(target=_rank, args=(rank, size, meeting, failures, function, arguments))
        for rank in range(size)
    ]
    for process in processes:
        process.start()
    running = processes
    while running and failures.empty():
        wait([process.sentinel for process in running])
        running = [process for process in running if process.is_alive()]
    for process in processes:
        process.kill()  # after a failure, the others may wait for ever
        process.join()
    assert failures.empty(), failures.get()
    assert [process.exitcode for process in processes] == [0] * size


def _rank(rank, size, meeting, failures, function, arguments):
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "TILESPLAT_THREADS": "1"}
    torch.set_num_threads(1)
    store, timeout = dist.FileStore(str(meeting), size), timedelta(minutes=5)
    try:
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timeout)
        function(rank, size, *arguments)
        dist.barrier()
    except BaseException:
        failures.put(f"rank {rank}: {traceback.format_exc()[-3000:]}")
        os._exit(1)
    dist.destroy_process_group()


def start_workers_as(module):
    """In a process that was itself `Forked`, has the workers run that module, which sets them up
    and then runs tilesplat.distributed. Each new process is announced, for a test to look for."""

    class Announced(Forked):
        def __init__(self, command, **more):
            super().__init__(
                [module if w == "tilesplat.distributed" else w for w in command], **more
            )
            print(f"process {self.pid} started", file=sys.stderr)

    multiprocessing.current_process().daemon = False
    multiprocessing.forkserver._forkserver.ensure_running = lambda: None  # it is this one's parent
    subprocess.Popen = Announced


def is_worker():
    return sys.argv[1].startswith("[")
