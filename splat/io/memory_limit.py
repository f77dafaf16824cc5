"""How much memory this process may use, and refusing work that would need more.

Linux and macOS grant any allocation and kill the process later, so a large job asks first.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from os import PathLike
from pathlib import Path

import psutil

from ..errors import InputError

PROGRAM_BYTES = 360e6  # Python, torch and the other libraries, in one process
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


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
