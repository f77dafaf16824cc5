"""The training step for each back end."""

from ...raster.backends import gpu_or_none
from ..rendering.renderer import find_easel, refusing_unavailable
from .autograd_step import AutogradStepper
from .cpu.fused_step import CpuStepper
from .cuda.loading import load_stepper, load_training_card
from .step import Stepper


def training_backend(name: str = "auto") -> str:
    """ "auto" is the CPU only where no card is usable: one that lacks a package is refused."""
    if name != "auto":
        return find_easel(name).name
    with refusing_unavailable():
        return "cuda" if gpu_or_none(load_training_card, insist=True) else "cpu"


def make_stepper(name: str = "auto") -> Stepper:
    """The back end works or is refused."""
    name = training_backend(name)
    if name == "cpu":
        return CpuStepper()
    if name != "cuda":
        easel = find_easel(name)
        return AutogradStepper(name, easel.backend, easel.device)
    with refusing_unavailable():
        return load_stepper()
