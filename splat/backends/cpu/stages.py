"""The CPU's `Stages`."""

import numpy as np
import torch
from torch import Tensor

from ....raster import rows as layout
from ....raster.cpu._native import Machine
from ....raster.cpu.kernels import CpuKernels
from ....raster.native import Kernels
from ....raster.records import Options
from ...camera import Camera
from ..evidence import POSE
from ..parameters import Parameters
from ..step import Step
from . import _native
from .fused_step import compare, rough_speed


class CpuStages:
    name = "cpu"

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.kernels: Kernels = CpuKernels(machine)
        self.pixels_per_second = rough_speed(machine)

    def project(
        self, table: Parameters, camera: Camera, options: Options, sh_degree: int
    ) -> tuple[Tensor, Tensor]:
        values, padded = table.values.blocks.numpy(), layout.round_up(len(table))
        new = table.values.blocks.new_empty
        rows, reach = new(padded, layout.row_floats(3)), new(2, padded)
        lens = sh_degree, camera.floats(options)
        _native.project(self._machine, values, *lens, rows.numpy(), reach.numpy())
        return rows, reach

    def loss(
        self, image: Tensor, step: Step, evidence: Tensor | None = None
    ) -> tuple[float, Tensor]:
        planes, view = image.permute(2, 0, 1).contiguous(), step.target.view
        v_planes, sums = torch.empty_like(planes), None if evidence is None else evidence.numpy()
        loss = compare(self._machine, planes.numpy(), view, step, v_planes.numpy(), sums)
        return loss, v_planes.permute(1, 2, 0)

    def update(
        self, table: Parameters, step: Step, sums: Tensor, evidence: Tensor | None = None
    ) -> int:
        values, state = table.values.blocks.numpy(), table.state.blocks.numpy()
        lens = step.sh_degree, step.target.camera.floats(step.options)
        rates = np.array(step.rates, np.float32)
        pose = None if evidence is None else evidence.numpy()[POSE]
        return _native.update_from_sums(
            self._machine, values, *lens, sums.numpy(), state, rates, step.statistics, pose
        )
