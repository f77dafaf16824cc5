"""Facts about this machine, for reports."""

import platform
from importlib.metadata import version

import torch

from ..raster.cpu.machine import default_machine
from ..raster.cuda.loading import why_no_gpu
from ..splat.errors import InputError
from ..splat.io.memory import kernel_fact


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
        "processor": kernel_fact("/proc/cpuinfo", "model name") or platform.processor(),
        "instruction set": machine.isa.name,
        "threads": str(machine.threads),
        "GPU": f"none: {reason}" if (reason := why_no_gpu()) else torch.cuda.get_device_name(),
    }
