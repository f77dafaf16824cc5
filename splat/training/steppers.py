"""The training step for each back end."""

from ...raster.backends import find_backend
from ..cpu.fused_step import CpuStepper
from ..errors import InputError
from .autograd_step import AutogradStepper
from .step import Stepper


def make_stepper(name: str = "auto") -> Stepper:
    try:
        backend = find_backend(name)
    except ValueError as error:
        remedy = "`tilesplat doctor` shows what this machine can run."
        raise InputError("--backend", f"{error}.", remedy) from error
    return (
        AutogradStepper(name, backend, CpuStepper.device) if name == "reference" else CpuStepper()
    )
