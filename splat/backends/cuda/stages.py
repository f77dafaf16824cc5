from ....raster.cuda.device import Device
from ..stages import Stages
from .backend import CudaBackend


def CudaStages(card: Device) -> Stages:
    return Stages(CudaBackend(card))
