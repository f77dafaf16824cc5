"""The ends and the middle of a fused step, for a renderer that does the blending between them."""

from typing import Protocol

from torch import Tensor

from ...raster.native import Kernels
from ...raster.records import Options
from ..camera import Camera
from .parameters import Parameters
from .step import Step


class Stages(Protocol):
    name: str
    kernels: Kernels
    pixels_per_second: float

    def project(
        self, table: Parameters, camera: Camera, options: Options, sh_degree: int
    ) -> tuple[Tensor, Tensor]:
        """Rows and boxes."""
        ...

    def loss(
        self, image: Tensor, step: Step, evidence: Tensor | None = None
    ) -> tuple[float, Tensor]:
        """And its gradient, both [H, W, 3]. The step's view is at the size being trained.
        Adds its part of the `evidence`, as `update` does."""
        ...

    def update(
        self, table: Parameters, step: Step, sums: Tensor, evidence: Tensor | None = None
    ) -> int:
        """From the backward blend's sums, as rows. Returns how many updates were rejected."""
        ...
