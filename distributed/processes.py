"""The other ranks' processes on this machine. All end when rank 0 or any one of them does."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..splat.errors import InputError, WorkerError
from ..splat.io.shell import deaf_to_ctrl_c

EXIT_SECONDS = 10.0
RESUME = "A training run can go on from its last checkpoint: for a command, add --resume."
_WINDOWS_OUT_OF_MEMORY = 0xC0000017, 0xC000012D  # STATUS_NO_MEMORY, STATUS_COMMITMENT_LIMIT


class WorkerProcesses:
    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[str]] = []
        self._exits_are_expected = False

    def __enter__(self) -> "WorkerProcesses":
        return self

    def __exit__(self, *error: object) -> None:
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(EXIT_SECONDS if self._exits_are_expected else 0)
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
        self._exits_are_expected = True

    def kill(self) -> None:
        for process in self._processes:
            process.kill()

    def causes(self) -> list[str]:
        """Returns why each process has ended, of those that have done so early."""
        ended = [(r, p) for r, p in enumerate(self._processes, 1) if p.poll() is not None]
        return [] if self._exits_are_expected else [_cause_of_end(*one) for one in ended]

    def wait_for_end(self, rank: int, seconds: float) -> bool:
        """Returns whether that rank is one of these processes, and ends within that time."""
        with suppress(subprocess.TimeoutExpired):
            return 0 < rank <= len(self._processes) and (
                self._processes[rank - 1].wait(seconds) is not None
            )
        return False


def killed(rank: int, signal_name: str | None = None) -> str:
    """Returns the cause for a rank that has ended without a word."""
    how = f"was killed by {signal_name}" if signal_name else "was killed or has crashed"
    hint = ", perhaps because memory ran out" if signal_name in (None, "SIGKILL") else ""
    return f"worker {rank} {how}{hint}"


def _cause_of_end(rank: int, process: "subprocess.Popen[str]") -> str:
    if process.returncode < 0:
        return killed(rank, signal.Signals(-process.returncode).name)
    if process.returncode in _WINDOWS_OUT_OF_MEMORY:
        return f"worker {rank} ran out of memory"
    said = process.stdout.read().strip().splitlines() if process.stdout else []
    return said[-1] if said else f"worker {rank} ended with exit code {process.returncode}"


@contextmanager
def leave_with_parent(rank: int) -> Iterator[None]:
    """Runs a process that `WorkerProcesses` started: reports its failure to its parent, and exits
    when that does. A parent ends its workers itself, unless it is killed, and then rank 1 says so.
    """

    def wait_for_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # nothing is ever written: this returns when the pipe closes
        if rank == 1:
            with suppress(OSError):
                print(f"error: {WorkerError(killed(0), RESUME)}", file=sys.stderr, flush=True)
        os._exit(1)

    (waiting := threading.Thread(target=wait_for_parent, daemon=True)).start()
    try:
        yield
    except (WorkerError, InputError, OSError) as error:
        cause = error.cause if isinstance(error, WorkerError) else f"worker {rank} failed: {error}"
        try:
            print(" ".join(cause.split()), flush=True)
        except OSError:  # the cause is that the parent has gone
            waiting.join(EXIT_SECONDS)
        os._exit(1)
