"""A card's `Stages`."""

import torch
from torch import Tensor

from ....raster import rows as layout
from ....raster.cuda.device import Device
from ....raster.cuda.frame import BOX_FIELDS
from ....raster.cuda.kernels import CudaKernels
from ....raster.cuda.structs import Projected
from ....raster.native import Kernels
from ....raster.records import Options
from ...camera import Camera
from ..evidence import POSE
from ..parameters import Columns, Parameters
from ..step import Step
from .fused_step import PROJECT_TABLE, UPDATE_TABLE, rough_speed
from .loss import CudaLoss
from .photos import Photo
from .step_floats import floats_of
from .structs import FieldArray, TableJob, UpdateJob


class CudaStages:
    name = "cuda"

    def __init__(self, card: Device) -> None:
        self._card, self.pixels_per_second = card, rough_speed(card)
        self.kernels: Kernels = CudaKernels(card)

    def project(
        self, table: Parameters, camera: Camera, options: Options, sh_degree: int
    ) -> tuple[Tensor, Tensor]:
        card, padded = self._card, layout.round_up(len(table))
        rows, boxes = card.empty(padded, layout.row_floats(3)), card.empty(BOX_FIELDS, padded)
        job = TableJob(
            values=_fields(table.values),
            projected=Projected.of(rows, boxes),
            camera=camera.floats(options),
            sh_degree=sh_degree,
        )
        with card.launching() as launch:
            launch(PROJECT_TABLE, PROJECT_TABLE.blocks_for(padded), job)
        return rows, boxes

    def loss(
        self, image: Tensor, step: Step, evidence: Tensor | None = None
    ) -> tuple[float, Tensor]:
        card, view = self._card, step.target.view
        photo = Photo(
            card.upload(view.pixels), None if view.mask is None else card.upload(view.mask)
        )
        loss, total = CudaLoss(card, *image.shape[:2]), card.empty(1).zero_()
        planes = image.permute(2, 0, 1).contiguous()
        with card.launching() as launch:
            loss.run(launch, planes, photo, floats_of(step), total, evidence)
        return total.item(), loss.v_planes.permute(1, 2, 0)

    def update(
        self, table: Parameters, step: Step, sums: Tensor, evidence: Tensor | None = None
    ) -> int:
        card = self._card
        everything = Projected.of(sums, card.empty(1, len(sums)).fill_(1))  # is visible
        floats = floats_of(step)
        rejected = card.empty(1, dtype=torch.int32).zero_()
        job = UpdateJob(
            table=TableJob(
                values=_fields(table.values),
                projected=everything,
                camera=floats.camera,
                sh_degree=step.sh_degree,
            ),
            state=_fields(table.state),
            sums=sums,
            rejected=rejected,
            pose_sums=None if evidence is None else evidence[POSE],
            rates=floats.rates,
            statistics=step.statistics,
            surface=floats.surface,
        )
        with card.launching() as launch:
            launch(UPDATE_TABLE, UPDATE_TABLE.blocks_for(len(sums)), job)
        return int(rejected.item())


def _fields(columns: Columns) -> FieldArray:
    return FieldArray(blocks=columns.blocks, fields=columns.blocks.shape[1])
