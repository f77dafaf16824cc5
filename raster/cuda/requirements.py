# pyright: reportMissingImports=false, reportAttributeAccessIssue=false
"""Finds out why this machine cannot use its card, and which command installs what is missing."""

import ctypes
import os
import shlex
import subprocess
import sys
from contextlib import suppress
from importlib import metadata

import torch

from ..records import BackendUnavailableError, NoUsableGpuError
from . import hardware
from .hardware import Driver, Gpu

OLDEST_CAPABILITY = 7, 5  # that CUDA 13 compiles for
OLDEST_CUDA = 12  # of the builds of torch that tilesplat installs beside
_BLACKWELL = 10, 0  # needs CUDA 12.8

_NVRTC_FILES = "libnvrtc.so.*", "libnvrtc-builtins.so.*"
_PROBE = 'extern "C" __global__ void probe() {}'


def why_torch_has_no_card() -> BackendUnavailableError:
    """Returns a NoUsableGpuError, unless something can be installed that would make a card work."""
    driver, build = hardware.find_driver(), f"torch {torch.__version__}"
    if driver is None and hardware.is_card_listed():
        return BackendUnavailableError(
            "cuda",
            f"nvidia-smi lists a card, but the driver's {hardware.LIBRARY} cannot be loaded",
            "Install that part of NVIDIA's driver. In a container, set"
            " NVIDIA_DRIVER_CAPABILITIES=compute,utility.",
        )
    if torch.version.hip and not (driver and driver.gpus):
        reason = f"{build} is for AMD cards (ROCm), and tilesplat has no kernels for those"
        return NoUsableGpuError("cuda", reason)
    if driver is None:
        return NoUsableGpuError("cuda", "no NVIDIA driver was found")
    if reason := _why_unusable(driver):
        return NoUsableGpuError("cuda", reason)
    gpu = max(driver.gpus, key=lambda gpu: gpu.capability)
    if not torch.version.cuda:
        reason = f"{build} was built without CUDA, so it cannot use the {gpu.name}"
    elif _torch_cuda()[0] > driver.cuda[0]:
        reason = (
            f"{build} needs a driver for CUDA {_torch_cuda()[0]}, and the {gpu.name}'s is for"
            f" {_dotted(driver.cuda)}"
        )
    else:
        reason = f"{build} cannot start CUDA, though the driver sees the {gpu.name}"
    return _lacking(reason, _torch_for(driver, gpu))


def _why_unusable(driver: Driver) -> str | None:
    if driver.error:
        return f"the NVIDIA driver does not start (CUDA error {driver.error}); see nvidia-smi"
    if not driver.gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hidden = "" if visible is None else f", as CUDA_VISIBLE_DEVICES is {visible!r}"
        return f"the NVIDIA driver sees no card{hidden}"
    if all(gpu.capability < OLDEST_CAPABILITY for gpu in driver.gpus):
        return too_old(driver.gpus[0])
    if driver.cuda[0] < OLDEST_CUDA:
        return (
            f"the NVIDIA driver is for CUDA {_dotted(driver.cuda)}; update it to one for CUDA"
            f" {OLDEST_CUDA} or later"
        )
    return None


def too_old(gpu: Gpu) -> str:
    return (
        f"the {gpu.name} is too old: its compute capability is {_dotted(gpu.capability)}, and"
        f" {_dotted(OLDEST_CAPABILITY)} is needed"
    )


def working_architecture(driver: Driver, gpu: Gpu) -> str:
    """Returns the architecture to compile for, after checking that the bindings and NVRTC serve
    this card."""
    version, known = load_compiler()
    if version[0] > driver.cuda[0]:
        reason = f"NVRTC {_dotted(version)} is too new for a driver for CUDA {_dotted(driver.cuda)}"
        raise _lacking(reason, _reinstall(_nvrtc_requirement()))
    # Code for one minor version runs on the later ones.
    major, minor = gpu.capability
    fitting = [name for m in range(minor, -1, -1) if (name := f"sm_{major}{m}") in known]
    if not fitting:
        reason = f"NVRTC {_dotted(version)} cannot compile for the {gpu.name} (sm_{major}{minor})"
        outdated = version < _torch_cuda()
        raise _lacking(
            reason, _reinstall(_nvrtc_requirement()) if outdated else _torch_for(driver, gpu)
        )
    return fitting[0]


def load_compiler() -> tuple[tuple[int, int], list[str]]:
    """Returns NVRTC's version and architectures. Raises BackendUnavailableError if it does not
    work."""
    try:
        from . import compiler, driver  # noqa: F401
    except ImportError as error:
        reason = f"cuda-bindings cannot be imported ({_first_line(error)})"
        raise _lacking(reason, _reinstall(_bindings_requirement())) from error
    try:
        _preload_nvrtc()
        known = compiler.architectures()
        compiler.compile_text(_PROBE, known[-1])
    except (OSError, RuntimeError) as error:
        reason = f"NVRTC, the CUDA compiler, does not work ({_first_line(error)})"
        raise _lacking(reason, _reinstall(_nvrtc_requirement())) from error
    return compiler.version(), known


def _preload_nvrtc() -> None:
    """The bindings take an NVRTC that is loaded already, and else the newest that is installed,
    whose code the driver of an older torch may refuse. On Windows torch holds and loads its own."""
    if sys.platform != "linux" or not torch.version.cuda:
        return
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files(_nvrtc_package()) or ():
            if any(map(file.match, _NVRTC_FILES)):
                ctypes.CDLL(str(file.locate()))


def _torch_cuda() -> tuple[int, int]:
    major, minor, *_ = map(int, (torch.version.cuda or "0.0").split("."))
    return major, minor


def _nvrtc_package() -> str:
    return "nvidia-cuda-nvrtc-cu12" if _torch_cuda()[0] == 12 else "nvidia-cuda-nvrtc"


def _nvrtc_requirement() -> str:
    return _nvrtc_package() + (f"=={_dotted(_torch_cuda())}.*" if torch.version.cuda else "")


def _bindings_requirement() -> str:
    for requirement in metadata.requires("torch") or ():
        if requirement.startswith("cuda-bindings"):
            return requirement.partition(";")[0].strip()
    return "cuda-bindings" + (f"=={_torch_cuda()[0]}.*" if torch.version.cuda else "")


def _torch_for(driver: Driver, gpu: Gpu) -> str:
    build = (
        "cu130" if driver.cuda[0] >= 13 else "cu128" if gpu.capability >= _BLACKWELL else "cu126"
    )
    return _reinstall("torch", "--index-url", f"https://download.pytorch.org/whl/{build}")


def _reinstall(*arguments: str) -> str:
    """Returns the install command for this very environment. One that uv made has no pip."""
    words = [sys.executable, "-m", "pip", "install", "--force-reinstall", *arguments]
    if not list(metadata.distributions(name="pip")):
        words = ["uv", "pip", "install", "--python", sys.executable, "--reinstall", *arguments]
    if sys.platform != "win32":
        return shlex.join(words)
    return " ".join(f'"{w}"' if "=" in w else subprocess.list2cmdline([w]) for w in words)


def _lacking(reason: str, command: str) -> BackendUnavailableError:
    return BackendUnavailableError("cuda", reason, f"Install what it needs:\n  {command}")


def _dotted(version: tuple[int, int]) -> str:
    return "{}.{}".format(*version)


def _first_line(error: Exception) -> str:
    """The rest of the bindings' message lists every folder that they searched."""
    return (str(error).strip() or repr(error)).splitlines()[0][:200]
