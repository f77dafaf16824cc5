# pyright: reportPrivateImportUsage=false
"""Joining torch.distributed's groups, and leaving them without waiting for a rank that is gone.

The ranks always meet over gloo, which needs no agreement. Only then do they learn from rank 0
whether their tensors travel by NCCL.
"""

import atexit
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from typing import cast

import torch
import torch.distributed as dist

from .comm import Communicator
from .peers import LOOPBACK, connected
from .plan import local_workers
from .watchdog import Watchdog, exit_at_once

IDLE_TIMEOUT = timedelta(days=24)  # between messages: a run may pause, or a viewer stay open
NCCL_MARGIN = timedelta(minutes=2)  # torch's timeout aborts the process, so the watchdog goes first
_CPU = torch.device("cpu")


class Membership:
    """One rank's place in the job. `control` carries rank 0's messages, over gloo."""

    def __init__(self, control: Communicator, timeout: timedelta) -> None:
        self.control, self._timeout = control, timeout
        self.uses_nccl = False
        self.all_stopped = False  # whether every rank is known to be leaving too

    def data_comm(self, by_nccl: bool, device: torch.device) -> Communicator:
        """Returns the communicator for tensors. Every rank calls this, with the same choice."""
        if not by_nccl:  # gloo sends only from the host's memory
            return Communicator(device if self.control.size == 1 else _CPU)
        self.uses_nccl = True
        timeout = self._timeout + NCCL_MARGIN
        group = dist.new_group(backend="nccl", timeout=timeout, device_id=device)
        return Communicator(device, cast(dist.ProcessGroup, group), is_nccl=True)


@contextmanager
def joined(
    rank: int, size: int, store_file: Path | None, timeout: timedelta, watchdog: Watchdog
) -> Iterator[Membership]:
    """Joins the other ranks through `store_file`, or without one where their launcher says."""
    if size == 1 and store_file is None:
        yield Membership(Communicator(_CPU), timeout)
        return
    one_machine = store_file is not None or local_workers(size) == size
    with _on_loopback() if one_machine else nullcontext():
        if store_file:
            store = dist.FileStore(str(store_file), size)
        else:
            store = _launcher_store(rank, size, one_machine, timeout)
        member, excepthook = None, sys.excepthook
        with _batch_scheduling():
            dist.init_process_group(
                "gloo", store=store, rank=rank, world_size=size, timeout=timeout
            )
        try:
            control = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=IDLE_TIMEOUT))
            member = Membership(Communicator(_CPU, control), timeout)
            if size > 1:
                watchdog.connect(connected(rank, size, store, timeout.total_seconds()))
            watchdog.comms.append(member.control)
            yield member
        finally:
            sys.excepthook = excepthook  # torch's would put a rank before every later traceback
            if member and member.uses_nccl and not member.all_stopped:
                # Destroying an NCCL group waits for every rank, and for all that is under way.
                atexit.register(exit_at_once)
            else:
                dist.destroy_process_group()


def _launcher_store(rank: int, size: int, one_machine: bool, timeout: timedelta) -> "dist.Store":
    if one_machine and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        # Rank 0 serves it, and torch would listen on every address, whatever the host's name.
        port = int(os.environ["MASTER_PORT"])
        listener = None if rank else socket.create_server((LOOPBACK, port)).detach()
        store = dist.TCPStore(LOOPBACK, port, size, not rank, timeout, master_listen_fd=listener)
    else:
        store, _, _ = next(dist.rendezvous("env://", rank, size, timeout=timeout))
    # torchrun keeps its store when it restarts a job, with the last attempt's keys in it.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return dist.PrefixStore(f"tilesplat/{attempt}", store)


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Keeps gloo and NCCL off the network. By default they listen on the address of the machine's
    name."""
    before = dict(os.environ)
    interface = {"darwin": "lo0", "win32": "Loopback Pseudo-Interface 1"}.get(sys.platform, "lo")
    settings = {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
            if name in before:
                os.environ[name] = before[name]


@contextmanager
def _batch_scheduling() -> Iterator[None]:
    """Threads that start in the block never preempt others when they wake. gloo's would, and then
    spin on a lock that the thread it displaced holds: 5% of a step where every core computes."""
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    with suppress(OSError):  # a sandbox may refuse
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
