"""A back end's operations, one at a time, for the callers that do not yet run `train_step`."""

import torch
from torch import Tensor

from ...raster.records import Options
from ..camera import Camera
from .backend import FusedBackend, Projected
from .parameters import Parameters
from .step import COLOR_ONLY, Outcome, Planes, Step


class Stages:
    def __init__(self, backend: FusedBackend) -> None:
        self.backend, self.name, self.kernels = backend, backend.name, backend.kernels
        self.pixels_per_second = backend.pixels_per_second

    def project(
        self, table: Parameters, camera: Camera, options: Options, sh_degree: int
    ) -> Projected:
        return self.backend.project(table, camera, options, sh_degree).clone()

    def loss(self, image: Tensor, step: Step, sums: Tensor | None = None) -> tuple[float, Tensor]:
        picture = Planes(image.permute(2, 0, 1).contiguous(), None)
        gradient = Planes(torch.empty_like(picture.channels), None)
        self.backend.begin(step, COLOR_ONLY)
        self.backend.photometric_loss(picture, step, gradient)
        return self._finish(step, sums).loss, gradient.image

    def update(
        self, table: Parameters, step: Step, rows: Tensor, sums: Tensor | None = None
    ) -> int:
        self.backend.begin(step, COLOR_ONLY)
        self.backend.adam(table, rows, step, COLOR_ONLY)
        return self._finish(step, sums).rejected

    def _finish(self, step: Step, sums: Tensor | None) -> Outcome:
        outcome = self.backend.finish(step, ())()
        if sums is not None and outcome.camera_stats:
            sums += sums.new_tensor(outcome.camera_stats.sums)
        return outcome
