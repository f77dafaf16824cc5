"""The training step for each back end."""

import torch

from ...raster.backends import find_backend, gpu_or_none
from ...raster.records import BackendUnavailableError
from ..cpu.fused_step import CpuStepper
from ..cuda.loading import load_stepper
from ..errors import InputError
from .autograd_step import AutogradStepper
from .step import Stepper


def make_stepper(name: str = "auto") -> Stepper:
    """ "auto" takes a GPU if it can. A back end asked for by name works or is refused."""
    if name == "auto":
        return gpu_or_none(load_stepper) or CpuStepper()
    try:
        if name in ("cpu", "cuda"):
            return CpuStepper() if name == "cpu" else load_stepper()
        backend = find_backend(name)
    except (ValueError, BackendUnavailableError) as error:
        remedy = "`tilesplat doctor` shows what this machine can run."
        raise InputError("--backend", f"{error}.", remedy) from error
    return AutogradStepper(name, backend, torch.device("cuda" if name == "gsplat" else "cpu"))
