"""Finds the rank that has died, frozen or stalled, tells the others, and ends a wait in vain.

Under gloo, a rank that waits for a dead one gets an exception, which names nobody. Under NCCL it is
stuck in a CUDA call, which nothing interrupts, until torch aborts the process. So each rank has a
thread that looks out for failures, and rank 0's passes them on.

Time is counted in polls, so the time for which a whole job is suspended does not count.
"""

import os
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import Any, NoReturn

from ..splat.errors import InputError, WorkerError
from .comm import Communicator
from .monitor import RUNNING, STOPPED, monitored
from .peers import CLOSED, UNREACHABLE, Peers
from .processes import RESUME, WorkerProcesses, killed

POLL_SECONDS = 0.2
FROZEN_SECONDS = 60.0  # for which a signal may stop one rank while others run
BLAME_SECONDS = 3.0  # a connection breaks a moment before its cause is known
GRACE_SECONDS = 20.0  # for the main thread to notice a failure by itself, and to clear up
NCCL_GRACE_SECONDS = 2.0  # under NCCL it never notices, and torch may abort without our message


class Watchdog:
    def __init__(self, rank: int = 0, processes: WorkerProcesses | None = None) -> None:
        """`processes` are the ranks that this one has started."""
        self.cause: str | None = None  # of the job's first failure
        # Set while rank 0 runs the user's program, which learns of a failure at its next message.
        self.is_idle = False
        self.comms: list[Communicator] = []
        self._rank, self._processes = rank, processes or WorkerProcesses()
        self._peers, self._stack = Peers({}), ExitStack()
        self._timed: tuple[Communicator, timedelta] | None = None
        self._still, self._calls = 0.0, -1  # the seconds for which `_timed` has made no new call
        self._stopped: dict[int, float] = {}  # the seconds so far, by rank
        self._done: set[int] = set()  # the ranks that have left in good order
        self._posted: dict[int, Counter[int]] = {}  # by rank: its transfers with each other rank
        self._last_posted: Counter[int] = Counter()
        self._lock, self._left = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "Watchdog":
        self._thread.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, *_: object) -> None:
        self._left.set()
        self._thread.join()
        if error is None:
            self._peers.send("done")
        elif self._rank and isinstance(error, InputError):
            self.report(f"worker {self._rank} failed: {error.source}: {error.cause.rstrip('.')}")
        self._stack.close()

    def connect(self, connecting: AbstractContextManager[Peers]) -> None:
        """Enters `peers.connected`, for as long as the watchdog runs."""
        self._peers = self._stack.enter_context(connecting)
        self._stack.enter_context(monitored(self._peers.descriptors, POLL_SECONDS))

    @contextmanager
    def timing(self, comm: Communicator, limit: timedelta) -> Iterator[None]:
        """Ends the process if an NCCL communicator stalls for `limit` within the block. gloo has a
        timeout of its own."""
        self._timed = (comm, limit) if comm.is_nccl else None
        try:
            yield
        finally:
            self._timed = None

    def report(self, cause: str) -> str:
        """Tells the other ranks of a failure. Returns the first, as that causes the rest."""
        with self._lock:
            if self.cause is None:
                self.cause = cause.encode(errors="replace").decode()
                self._peers.send("failure", self.cause, is_last=True)
                self._processes.kill()
            return self.cause

    def first_cause(self) -> str | None:
        """Returns why the ranks lost touch, if that is known or becomes so soon."""
        deadline = time.monotonic() + (BLAME_SECONDS if self._thread.is_alive() else 0)
        while self.cause is None and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS / 4)
        return self.cause

    def report_stall(self, limit: timedelta) -> str:
        """Returns the cause, after this rank has waited in vain for `limit`."""
        minutes = round(limit.total_seconds() / 60)
        if self._rank:
            self._peers.send("stall", minutes)
        # Rank 0 may have been suspended, and have news to read. The others wait for its verdict.
        deadline = time.monotonic() + BLAME_SECONDS / 2
        while self.cause is None and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS / 4)
            if threading.current_thread() is self._thread:
                self._hear()
        return self.report(_no_answer(0, minutes) if self._rank else self._stalled(minutes))

    def _watch(self) -> None:
        while True:
            with suppress(MemoryError):  # the main thread reports that
                if self._left.wait(POLL_SECONDS):
                    return
                if self.cause is None:
                    self._hear()
                    self._count_seconds()
                    self._share_transfers()
                elif not self.is_idle:
                    self._end(self.cause)

    def _hear(self) -> None:
        causes = [self._cause_in(rank, message) for rank, message in self._peers.receive()]
        if found := [*filter(None, causes), *self._processes.causes()]:
            # A worker that "stopped" has only lost touch with the one that failed.
            self.report(min(found, key=lambda cause: " stopped: " in cause))

    def _cause_in(self, rank: int, message: list[Any]) -> str | None:
        kind, *details = message
        if kind == "failure":
            self._done.add(rank)
            return details[0]
        if kind == "stall":
            return self._stalled(details[0])
        if kind == "posted":
            self._posted[rank] = Counter(dict(details))
        elif kind == "done":
            self._done.add(rank)
        elif kind == STOPPED:
            self._stopped[rank] = 0.0
        elif kind == RUNNING:
            self._stopped.pop(rank, None)
        elif kind == UNREACHABLE and rank not in self._done:
            return f"worker {rank}'s machine no longer answers"
        elif kind == CLOSED and rank not in self._done:
            # The exit code of a process that this one has started says more.
            return None if self._processes.wait_for_end(rank, BLAME_SECONDS / 2) else killed(rank)
        return None

    def _count_seconds(self) -> None:
        for rank in self._stopped:
            self._stopped[rank] += POLL_SECONDS
            if self._stopped[rank] >= FROZEN_SECONDS:
                self.report(
                    f"worker {rank} was frozen by a signal for {FROZEN_SECONDS:.0f} seconds"
                )
        timed = self._timed
        self._still = self._still + POLL_SECONDS if timed and timed[0].calls == self._calls else 0.0
        self._calls = timed[0].calls if timed else -1
        if timed and self._still >= timed[1].total_seconds():
            self.report_stall(timed[1])

    def _share_transfers(self) -> None:
        """Tells rank 0 what this rank has posted, whenever that comes to rest."""
        posted = self._own_transfers()
        if self._rank and posted == self._last_posted and posted != self._posted.get(self._rank):
            self._posted[self._rank] = posted
            self._peers.send("posted", *posted.items())
        self._last_posted = posted

    def _own_transfers(self) -> Counter[int]:
        return sum((Counter(dict(comm.transfers)) for comm in self.comms), Counter())

    def _stalled(self, minutes: int) -> str:
        return _no_answer(stalled_rank({**self._posted, 0: self._own_transfers()}), minutes)

    def _end(self, cause: str) -> None:
        waited = 0.0
        while waited < (NCCL_GRACE_SECONDS if self._timed else GRACE_SECONDS):
            if self._left.wait(POLL_SECONDS) or self.is_idle:
                return
            waited += POLL_SECONDS
        with suppress(OSError, ValueError):  # nobody reads it any more
            print(f"error: {WorkerError(cause, RESUME)}", file=sys.stderr)
        exit_at_once()


def stalled_rank(posted: dict[int, Counter[int]]) -> int | None:
    """Returns a rank that others wait for, and that waits for none. A rank waits for another if it
    has posted more of the transfers between them."""
    waits = [
        (rank, other)
        for rank, counts in posted.items()
        for other, count in counts.items()
        if count > posted.get(other, Counter())[rank]
    ]
    return min({other for _, other in waits} - {rank for rank, _ in waits}, default=None)


def _no_answer(rank: int | None, minutes: int) -> str:
    return (
        f"{'a worker' if rank is None else f'worker {rank}'} gave no answer for {minutes} minutes"
    )


def gist(error: Exception) -> str:
    """Returns a message of gloo's without its source location or its advice."""
    return re.sub(r"^\[.*?\] ", "", str(error)).partition("\n")[0].partition(". ")[0]


def exit_at_once() -> NoReturn:
    """Exits without running destructors, since NCCL's wait for the other ranks."""
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError, ValueError):  # nobody reads it any more
            stream.flush()
    os._exit(1)
