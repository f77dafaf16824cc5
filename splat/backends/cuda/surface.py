"""The surface loss's gradient on the card."""

from pathlib import Path

from torch import Tensor

from ....raster.cuda.arguments import Array, Floats
from ....raster.cuda.device import Device, Kernel, Launch
from ....raster.cuda.source import source
from ..losses import surface
from .families import SURFACE_STEP
from .step_floats import StepFloats
from .structs import SurfaceJob, SurfacePassJob

SURFACE_PASS = Kernel(
    source(Path(__file__).with_name("surface.cu")), "surface_pass", 256, SURFACE_STEP
)
_PASSES = 3


class CudaSurface:
    def __init__(
        self, card: Device, planes: Tensor, transmittance: Tensor, v_planes: Tensor
    ) -> None:
        """Of a picture [CHANNELS, H, W]. It writes the channels of `v_planes` after the colour."""
        _, height, width = planes.shape
        self.v_transmittance = card.empty(height, width, 1)
        self._scratch = card.empty(surface.SCRATCH_PLANES, height + 2, width + 2).zero_()
        self._planes, self._transmittance, self._v_planes = planes, transmittance, v_planes

    def run(self, launch: Launch, mask: Array | None, floats: StepFloats[Floats]) -> None:
        height, width, _ = self.v_transmittance.shape
        job = SurfaceJob(
            image=self._planes,
            transmittance=self._transmittance,
            mask=mask,
            v_image=self._v_planes,
            v_transmittance=self.v_transmittance,
            scratch=self._scratch,
            width=width,
            height=height,
            lens=floats.lens,
            weights=floats.surface,
        )
        blocks = SURFACE_PASS.blocks_for(width * height)
        for number in range(_PASSES):
            launch(SURFACE_PASS, blocks, SurfacePassJob(surface=job, number=number))
