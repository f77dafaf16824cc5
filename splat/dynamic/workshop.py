"""How a run draws: with which kernels, over what, and in what room."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...raster import rows as layout
from ...raster.cpu.machine import default_machine
from ...raster.records import Options
from ..backends.cpu.stages import CpuStages
from ..backends.cuda.loading import load_stages
from ..backends.parameters import STATE_FIELDS, Parameters
from ..backends.stages import Stages
from ..camera import Camera
from ..gaussians import Vector
from .dome import Dome
from .layers import Projected


def stages_named(backend: str) -> Stages:
    return load_stages() if backend == "cuda" else CpuStages(default_machine())


@dataclass(frozen=True)
class Workshop:
    stages: Stages
    near_plane: float
    background: Vector
    dome: Dome | None = None

    @property
    def device(self) -> torch.device:
        return self.stages.kernels.device

    @property
    def options(self) -> Options:
        return Options(self.near_plane)

    def table(self, values: Tensor) -> Parameters:
        """On the device, with an optimizer that starts afresh."""
        return Parameters.from_rows(torch.nn.functional.pad(values, (0, STATE_FIELDS))).to(
            self.device
        )

    def project(self, table: Parameters, camera: Camera, coarse: bool = False) -> Projected:
        """On a `coarse` grid Gaussians are smaller than a cell, and must not be fattened."""
        if not len(table):
            rows = torch.empty(0, layout.row_floats(3), device=self.device, dtype=torch.float32)
            return Projected(rows, rows.new_empty(self.stages.kernels.box_fields, 0))
        options = Options(self.near_plane, antialiased=coarse)
        return Projected(*self.stages.project(table, camera, options, table.sh_degree))
