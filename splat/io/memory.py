"""How much memory has been used, and running out of it as one kind of error."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from .out_of_memory import as_memory_error


@contextmanager
def memory_errors() -> Iterator[None]:
    """Turns the libraries' and the systems' ways of saying it into MemoryError."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MemoryError("on the GPU") from error
    except (RuntimeError, OSError, ImportError) as error:
        if (shortage := as_memory_error(error)) is None:
            raise
        raise shortage from error


def runs_out_of_memory(work: Callable[[], object]) -> bool:
    """By the time this returns, whatever the failed work held has been freed."""
    try:
        with memory_errors():
            work()
    except MemoryError:
        return True
    return False


def peak_memory_mb() -> int | None:
    """The most that this process has had resident, in millions of bytes."""
    # On Linux, getrusage would count the parent's memory from before this program started.
    if kibibytes := kernel_fact("/proc/self/status", "VmHWM"):
        return round(int(kibibytes.split()[0]) * 1024 / 1e6)
    if sys.platform == "win32":
        return round(psutil.Process().memory_info().peak_wset / 1e6)
    if sys.platform != "darwin":
        return None
    import resource

    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)


def kernel_fact(file: str, name: str) -> str | None:
    with suppress(OSError):
        if found := re.search(rf"^{name}\s*:\s*(.+)$", Path(file).read_text(), re.MULTILINE):
            return found[1]
    return None
