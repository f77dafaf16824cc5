# pyright: reportPrivateImportUsage=false
"""Ends a rank that would otherwise wait in vain, and says why.

Under gloo, a rank that waits for a dead one gets an exception. Under NCCL it is stuck in a CUDA
call, which nothing interrupts, until torch aborts the process. So a thread looks out for both.
"""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import NoReturn

import torch.distributed as dist

from ..splat.errors import WorkerError
from .comm import Communicator

POLL_SECONDS = 0.5
BLAME_SECONDS = 2.0  # a connection breaks a moment before its cause is known
GRACE_SECONDS = 20.0  # for the main thread to notice a failure by itself, and to clear up
NCCL_GRACE_SECONDS = 2.0  # under NCCL it never notices, and torch may abort without our message
_CAUSE = "failure"
_RESUME = "A training run can go on from its last checkpoint: for a command, add --resume."


class Watchdog:
    def __init__(self, local_cause: Callable[[], str | None] = lambda: None) -> None:
        """`local_cause` returns why a rank that this process started has ended, if one has."""
        self.store: dist.Store | None = None  # where a launcher's ranks report a failure
        self._local_cause, self._left = local_cause, threading.Event()
        self._timed: tuple[Communicator, timedelta] | None = None
        self._told_at: float | None = None
        # Set while rank 0 runs the user's program, which learns of a failure at its next message.
        self.is_idle = False
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "Watchdog":
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._left.set()
        if self._told_at:  # the store may end with this process, so the others get time to read it
            time.sleep(max(self._told_at + BLAME_SECONDS - time.monotonic(), 0))
        self._thread.join(BLAME_SECONDS)  # a thread that is inside torch at exit aborts the process

    @contextmanager
    def timing(self, comm: Communicator, limit: timedelta) -> Iterator[None]:
        """Ends the process if an NCCL communicator stalls for `limit` within the block. gloo has a
        timeout of its own."""
        self._timed = (comm, limit) if comm.is_nccl else None
        try:
            yield
        finally:
            self._timed = None

    def report(self, cause: str) -> None:
        """Tells the other ranks of a failure. Only the first is kept, as it causes the rest."""
        if self.store is not None:
            with suppress(RuntimeError):  # the store has gone with its machine
                self.store.compare_set(_CAUSE, "", cause.encode(errors="replace").decode())
                self._told_at = self._told_at or time.monotonic()

    def first_cause(self) -> str | None:
        """Returns why the ranks lost touch, if another rank has reported it or does so soon."""
        deadline = time.monotonic() + (BLAME_SECONDS if self._thread.is_alive() else 0)
        while (cause := self._cause()) is None and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS / 5)
        return cause

    def _cause(self) -> str | None:
        if self.store is None:
            return self._local_cause()
        try:
            known = self.store.check([_CAUSE])
            return self.store.get(_CAUSE).decode(errors="replace") if known else None
        except RuntimeError:
            return "the job's first machine no longer answers"

    def _watch(self) -> None:
        # Polls are counted, not seconds, so the time that a job is suspended does not count.
        still, calls = 0.0, -1
        while not self._left.wait(POLL_SECONDS):
            timed = self._timed
            still = still + POLL_SECONDS if timed and timed[0].calls == calls else 0.0
            calls = timed[0].calls if timed else -1
            if timed and still >= timed[1].total_seconds():
                self.report(cause := f"a worker gave no answer for {still / 60:.0f} minutes")
                self._end(cause)
            elif not self.is_idle and (cause := self._cause()):
                self._end(cause)

    def _end(self, cause: str) -> None:
        waited = 0.0
        while waited < (NCCL_GRACE_SECONDS if self._timed else GRACE_SECONDS):
            if self._left.wait(POLL_SECONDS) or self.is_idle:
                return
            waited += POLL_SECONDS
        print(f"error: {WorkerError(cause, _RESUME)}", file=sys.stderr)
        exit_at_once()


def gist(error: Exception) -> str:
    """Returns a message of gloo's without its source location or its advice."""
    return re.sub(r"^\[.*?\] ", "", str(error)).partition("\n")[0].partition(". ")[0]


def exit_at_once() -> NoReturn:
    """Exits without running destructors, since NCCL's wait for the other ranks."""
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError, ValueError):  # nobody reads it any more
            stream.flush()
    os._exit(1)
