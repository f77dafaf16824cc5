"""The CPU's `Stages` of splat video."""

import numpy as np
import torch
from torch import Tensor

from ...raster.cpu._native import Machine
from ...raster.cpu.machine import default_machine
from ..video.workspace import Job
from . import _native


class CpuVideo:
    device = torch.device("cpu")
    holds_values = False

    def __init__(self, machine: Machine | None = None) -> None:
        self._machine = machine or default_machine()

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array)

    def order(self, job: Job) -> None:
        _native.order_frame(self._machine, job.struct().data)

    def model(self, job: Job) -> None:
        _native.model_frame(self._machine, job.struct().data)

    def write(self, job: Job) -> None:
        _native.write_frame(self._machine, job.struct().data)

    def pack(self, job: Job) -> None:
        _native.pack_frame(self._machine, job.struct().data)

    def read(self, job: Job) -> None:
        _native.read_frame(self._machine, job.struct().data)
