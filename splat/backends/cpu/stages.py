from ....raster.cpu._native import Machine
from ..stages import Stages
from .backend import CpuBackend


def CpuStages(machine: Machine) -> Stages:
    return Stages(CpuBackend(machine))
