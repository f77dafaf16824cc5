"""The other ranks' processes on this machine. All end when rank 0 or any one of them does."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import TracebackType

from ..splat.errors import InputError, WorkerError
from ..splat.io.shell import deaf_to_ctrl_c

POLL_SECONDS = 0.1
EXIT_SECONDS = 10.0
_WINDOWS_OUT_OF_MEMORY = 0xC0000017, 0xC000012D  # STATUS_NO_MEMORY, STATUS_COMMITMENT_LIMIT


class WorkerProcesses:
    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[str]] = []
        self._cause: str | None = None
        self._ending = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "WorkerProcesses":
        self._watcher.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        timeout = EXIT_SECONDS if self._ending.is_set() else 0
        self._ending.set()
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout)
            process.kill()
            with process:  # closes its pipes
                pass

    def start(self, module: str, argument: str) -> None:
        """Starts a process that Ctrl-C does not reach, so that rank 0 can still save."""
        command = [sys.executable, "-P", "-m", module, argument]
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, **deaf_to_ctrl_c())
        self._processes.append(process)

    def expect_exits(self) -> None:
        self._ending.set()

    def cause(self) -> str | None:
        """Returns why one of the processes has ended early, if one has."""
        return self._cause

    def _watch(self) -> None:
        while not self._ending.wait(POLL_SECONDS):
            ended = [(r, p) for r, p in enumerate(self._processes, 1) if p.poll() is not None]
            if not ended:
                continue
            causes = [_cause_of_end(rank, process) for rank, process in ended]
            # A worker that "stopped" has only lost touch with the one that failed.
            self._cause = min(causes, key=lambda cause: " stopped: " in cause)
            for process in self._processes:
                process.kill()
            return


def _cause_of_end(rank: int, process: "subprocess.Popen[str]") -> str:
    if process.returncode < 0:
        name = signal.Signals(-process.returncode).name
        hint = ", perhaps because memory ran out" if name == "SIGKILL" else ""
        return f"worker {rank} was killed by {name}{hint}"
    if process.returncode in _WINDOWS_OUT_OF_MEMORY:
        return f"worker {rank} ran out of memory"
    said = process.stdout.read().strip().splitlines() if process.stdout else []
    return said[-1] if said else f"worker {rank} ended with exit code {process.returncode}"


@contextmanager
def leave_with_parent() -> Iterator[str]:
    """Runs a process that `WorkerProcesses` started: yields its argument, reports its failure, and
    exits when its parent does."""

    def wait_for_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # nothing is ever written: this returns when the pipe closes
        os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()
    try:
        yield sys.argv[1]
    except (WorkerError, InputError, OSError) as error:
        cause = error.cause if isinstance(error, WorkerError) else f"a worker failed: {error}"
        with suppress(OSError):  # the cause may be that the parent has gone
            print(" ".join(cause.split()), flush=True)
        os._exit(1)
