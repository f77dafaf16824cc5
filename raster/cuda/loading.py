"""Getting a card ready. Each is opened once, and handed out only as a CheckedCard."""

import copy
import functools
import shutil
from collections.abc import Mapping

import torch

from ..records import BackendUnavailableError, NoUsableGpuError
from . import hardware, requirements
from .checked import Check, CheckedCard
from .checks import RASTER_CHECKS
from .device import Device, Kernel
from .kernel_table import Techniques, drawing_family, projection_kernel, usual_kernels
from .kernels import CudaKernels

_DRAWING = drawing_family(Techniques())


def why_no_gpu() -> str | None:
    """Returns the reason, or None if torch can use an NVIDIA card."""
    return None if torch.version.cuda and torch.cuda.is_available() else _obstacle().reason


@functools.cache
def _obstacle() -> BackendUnavailableError:
    return requirements.why_torch_has_no_card()


def require_gpu(backend: str) -> None:
    """Raises BackendUnavailableError, in that back end's name, unless torch can use a card."""
    if why_no_gpu():
        error = _obstacle()
        raise type(error)(backend, error.reason, error.remedy)


def has_driver() -> bool:
    """Returns whether a GPU driver of any maker is installed."""
    return bool(shutil.which("nvidia-smi") or torch.cuda.is_available() or hardware.find_driver())


def drawing_kernels() -> list[Kernel]:
    """Returns those that drawing a scene of SH degree 3 and its self-checks launch."""
    projections = [projection_kernel("project", degree) for degree in (None, 3)]
    return [*projections, *(kernel for kernel in usual_kernels() if kernel.family == _DRAWING)]


def load_kernels(device: torch.device | None = None) -> CudaKernels:
    """Returns the kernels for that card, or else for torch's current one. Raises
    BackendUnavailableError."""
    return _kernels_of(_index_of(device))


def load_card(device: torch.device | None, checks: Mapping[str, Check]) -> CheckedCard:
    """Returns a card that can launch the families that `checks` names. Raises
    BackendUnavailableError."""
    require_gpu("cuda")
    loaded = _load(_index_of(device))
    if isinstance(loaded, BackendUnavailableError):
        raise copy.copy(loaded) from loaded.__cause__
    loaded.add_checks(checks)
    return loaded


def _index_of(device: torch.device | None) -> int:
    if device is not None and device.type == "cuda" and device.index is not None:
        return device.index
    require_gpu("cuda")
    return torch.cuda.current_device()


@functools.cache
def _kernels_of(index: int) -> CudaKernels:
    """Callers share them, since they keep their recordings and the sizes of recent views."""
    card = load_card(torch.device("cuda", index), RASTER_CHECKS)
    card.compile_ahead(drawing_kernels())
    card.require(_DRAWING)
    return CudaKernels(card)


@functools.cache
def _load(index: int) -> CheckedCard | BackendUnavailableError:
    """A failure is kept too, so that it is not paid for on every call."""
    try:
        return CheckedCard(open_card(index))
    except BackendUnavailableError as error:
        return error
    except Exception as error:  # torch, the bindings and the driver share no narrower base
        reason = f"the card cannot be opened: {str(error).strip() or repr(error)}"
        return BackendUnavailableError("cuda", reason, "See whether another program holds it.")


def open_card(index: int) -> Device:
    driver = hardware.find_driver()
    assert driver, f"{hardware.LIBRARY} cannot be loaded"
    gpu = driver.gpus[index]
    try:
        architecture = requirements.working_architecture(driver, gpu)
        from .driver import Card  # cuda-bindings is not installed everywhere

        return Card(index, architecture)
    except RuntimeError as error:
        # An older card is used where torch and NVRTC happen to serve it, but training never stops
        # for its sake.
        if gpu.capability < requirements.OLDEST_CAPABILITY:
            raise NoUsableGpuError("cuda", requirements.too_old(gpu)) from error
        raise
