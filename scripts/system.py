"""Facts about this machine and this process, for reports."""

import platform
import re
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import torch

from ..raster.cpu.machine import default_machine
from ..raster.cuda.loading import why_no_gpu
from ..splat.errors import InputError


def check_environment() -> None:
    try:
        default_machine()
    except ValueError as error:
        raise InputError("the environment", f"{error}.", "Change or unset it.") from error


def describe_system() -> dict[str, str]:
    machine = default_machine()
    return {
        "tilesplat": version("tilesplat"),
        "Python": platform.python_version(),
        "torch": version("torch"),
        "system": f"{platform.system()} {platform.machine()}",
        "processor": _kernel_fact("/proc/cpuinfo", "model name") or platform.processor(),
        "instruction set": machine.isa.name,
        "threads": str(machine.threads),
        "GPU": f"none: {reason}" if (reason := why_no_gpu()) else torch.cuda.get_device_name(),
    }


def peak_memory_mb() -> int | None:
    """The most that this process has had resident, in millions of bytes."""
    # On Linux, getrusage would count the parent's memory from before this program started.
    if kibibytes := _kernel_fact("/proc/self/status", "VmHWM"):
        return round(int(kibibytes.split()[0]) * 1024 / 1e6)
    if sys.platform != "darwin":
        return None
    import resource

    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)


def _kernel_fact(file: str, name: str) -> str | None:
    with suppress(OSError):
        if found := re.search(rf"^{name}\s*:\s*(.+)$", Path(file).read_text(), re.MULTILINE):
            return found[1]
    return None
