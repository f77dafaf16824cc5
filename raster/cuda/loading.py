"""Getting a card ready: the kernels must compile for it, and draw what the CPU does."""

import functools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..cpu.kernels import CpuKernels
from ..native import backend_of
from ..records import BackendUnavailableError, Options
from ..selfcheck import agreement, draw_and_differentiate, random_scene
from .catalogue import Techniques
from .device import Device
from .kernels import CudaKernels


@functools.cache
def why_no_gpu() -> str | None:
    """None if torch can use an NVIDIA card."""
    if torch.version.cuda and torch.cuda.is_available():
        return None
    if not has_driver():
        return "no NVIDIA driver was found"
    if not torch.version.cuda:
        return f"torch {torch.__version__} was built without CUDA; install a CUDA build of it"
    return f"torch sees no card, or the driver is too old for CUDA {torch.version.cuda}"


def has_driver() -> bool:
    return shutil.which("nvidia-smi") is not None or torch.cuda.is_available()


def load_kernels(device: torch.device | None = None) -> CudaKernels:
    """For that card, or else torch's current one. Raises BackendUnavailableError."""
    if reason := why_no_gpu():
        raise BackendUnavailableError("cuda", reason)
    named = device is not None and device.type == "cuda" and device.index is not None
    loaded = _load(device.index if device and named else torch.cuda.current_device())
    if isinstance(loaded, BackendUnavailableError):
        raise loaded
    return loaded


@functools.cache
def _load(index: int) -> CudaKernels | BackendUnavailableError:
    """A failure is kept too, so that it is not paid for on every call."""
    try:
        with first_use():
            card = open_card(index)
            check_against_cpu(card)
    except BackendUnavailableError as error:
        return error
    return CudaKernels(card)


def open_card(index: int) -> Device:
    from .driver import Card  # cuda-core is not installed everywhere

    return Card(index)


@contextmanager
def first_use() -> Iterator[None]:
    """Whatever goes wrong inside makes the back end unavailable, with that as the reason."""
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    except Exception as error:  # cuda-core, NVRTC and the driver share no narrower base
        raise BackendUnavailableError("cuda", str(error).strip() or repr(error)) from error


def check_against_cpu(card: Device) -> None:
    """On a faint, crowded tile, so that batches are merged and composed."""
    splats, views = random_scene(3000, (60, 30))
    splats.opacities.mul_(0.1)
    splats.scales.mul_(3)
    scene = splats, views, Options()
    kernels = CudaKernels(card, Techniques(head_budget=1))
    found = draw_and_differentiate(backend_of(kernels), *scene)
    result = agreement(found, draw_and_differentiate(backend_of(CpuKernels()), *scene))
    if not result.passed:
        raise RuntimeError(
            f"its self-check on {card.name} differs from the CPU: {result.psnr:.0f} dB,"
            f" and gradients by {result.worst_gradient_error:.1g}"
        )
