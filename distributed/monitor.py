"""A small process beside each rank, which speaks for it while a signal has stopped it.

A heartbeat from one of the rank's threads could not tell that from a long call that holds the GIL.
The monitor is in the rank's process group, so Ctrl-Z stops both, and nothing is reported.

It is run by its path, since importing the package would import torch.
"""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil

STOPPED, RUNNING = "stopped", "running"


@contextmanager
def monitored(sockets: Sequence[int], poll_seconds: float) -> Iterator[None]:
    """Runs this process's monitor, which writes to those sockets."""
    if sys.platform == "win32":  # it has no such signal
        yield
        return
    command = [sys.executable, "-P", __file__, *map(str, (os.getpid(), poll_seconds, *sockets))]
    silent = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=silent, stderr=silent, pass_fds=sockets
    ) as process:
        try:
            yield
        finally:
            process.kill()


def _watch(rank: psutil.Process, poll_seconds: float, sockets: list[int]) -> None:
    hang_ups = select.poll()
    for socket in sockets:
        hang_ups.register(socket, getattr(select, "POLLRDHUP", select.POLLHUP))
    told, worked = RUNNING, None
    # Standard input closes when the rank ends, unless a fork of it lives on.
    while not select.select([sys.stdin], [], [], poll_seconds)[0] and os.getppid() == rank.pid:
        before, worked = worked, rank.cpu_times()  # a throttled process is stopped most of the time
        state = STOPPED if rank.status() == psutil.STATUS_STOPPED and worked == before else RUNNING
        if state != told:
            told = state
            for socket in sockets:
                with suppress(OSError):
                    os.write(socket, f'["{state}"]\n'.encode())
        if state == STOPPED and hang_ups.poll(0):
            rank.resume()  # the job is over: the rank finds out why, clears up and ends


if __name__ == "__main__":
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:  # the rank may go on, to save
        signal.signal(number, signal.SIG_IGN)
    pid, seconds, *numbers = sys.argv[1:]
    _watch(psutil.Process(int(pid)), float(seconds), list(map(int, numbers)))
