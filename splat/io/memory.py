"""How much memory has been used, and running out of it as one kind of error."""

import errno
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from os import PathLike
from pathlib import Path

import psutil

from ..errors import InputError

PROGRAM_BYTES = 360e6  # Python, torch and the other libraries, in one process
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_ON_GPU = re.compile(
    r"\b(CUDA|HIP|MPS backend)( driver)?( error:)? out of memory"  # torch's allocators and calls
    r"|CUDA_ERROR_OUT_OF_MEMORY|(cuda|hip)Error(MemoryAllocation|OutOfMemory)"
    r"|CU[A-Z]+_STATUS_ALLOC_FAILED"  # cuBLAS, cuSOLVER and their kin
    r"|Cuda failure( \d+)? 'out of memory'|Failed to CUDA (host )?[cm]?alloc"  # NCCL
)
_ON_HOST = re.compile(
    r"(can't|cannot|could not) allocate memory"  # torch on Linux and macOS; ENOMEM's own text
    r"|not enough memory"  # torch on Windows, or wherever it uses mimalloc
    r"|out of memory"
    r"|bad_alloc|bad allocation"  # C++'s exception: by GCC and Clang, and by MSVC
    r"|paging file is too small"
    r"|malloc failed",  # Open3D
    re.IGNORECASE,
)
# By number, since Windows translates its messages: NOT_ENOUGH_MEMORY, OUTOFMEMORY, and
# COMMITMENT_LIMIT, which is the full paging file.
_WINDOWS_ERRORS = 8, 14, 1455


@contextmanager
def memory_errors() -> Iterator[None]:
    """Turns the libraries' and the systems' ways of saying it into MemoryError."""
    try:
        yield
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


@cache
def total_memory() -> int:
    """In bytes: the machine's, or the lower limit of a container or a batch job."""
    total = psutil.virtual_memory().total
    for limit in _limit_files():
        with suppress(OSError, ValueError):  # no such group, or no limit
            total = min(total, int(limit.read_text()))
    return total


def require_room(source: str | PathLike[str], job: str, needed: float, remedy: str) -> None:
    """`job` is the subject of a sentence: "a picture of 9x9". The program is counted too."""
    if (needed := needed + PROGRAM_BYTES) > (total := total_memory()):
        cause = f"{job} would need {needed / 1e9:,.1f} GB of memory"
        raise InputError(source, f"{cause}; this machine has {total / 1e9:,.1f} GB.", remedy)


def _limit_files() -> Iterator[Path]:
    """A container's limit is at the top of the control groups, and a batch job's further down."""
    groups = ["/"]
    with suppress(OSError):
        groups += re.findall(r"^\d+:(?:memory)?:(/.*)", _OWN_CGROUPS.read_text(), re.M)
    for own in (Path(group.lstrip("/")) for group in groups):
        for group in own, *own.parents:
            yield _CGROUPS / group / "memory.max"
            yield _CGROUPS / "memory" / group / "memory.limit_in_bytes"


def says_out_of_memory(text: str) -> bool:
    """For a library's message, or another program's log."""
    return bool(_ON_GPU.search(text) or _ON_HOST.search(text))


def as_memory_error(error: BaseException) -> MemoryError | None:
    """None if it is about something else."""
    if isinstance(error, MemoryError):
        return error
    if isinstance(error, OSError) and error.errno:  # its text may hold any file's name
        found = error.errno == errno.ENOMEM or getattr(error, "winerror", 0) in _WINDOWS_ERRORS
        return MemoryError() if found else None
    if not isinstance(error, RuntimeError | ImportError | OSError):
        return None
    if type(error).__name__ == "OutOfMemoryError" or _ON_GPU.search(str(error)):  # torch's class
        return MemoryError("on the GPU")
    return MemoryError() if _ON_HOST.search(str(error)) else None
