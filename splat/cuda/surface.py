"""The surface loss's gradient on the card."""

from pathlib import Path

import numpy as np
from torch import Tensor

from ...raster.cuda.device import Device, Kernel, Launch, Struct
from ...raster.cuda.source import source
from ..training import surface
from ..training.step import Step, SurfaceWeights
from .families import SURFACE_STEP

SURFACE_PASS = Kernel(
    source(Path(__file__).with_name("surface.cu")), "surface_pass", 256, SURFACE_STEP
)
_PASSES = 3


def weights_of(step: Step) -> np.ndarray:
    """Zeros for a plain step, since the update's struct always has room for them."""
    return np.array(step.surface) if step.surface else np.zeros(len(SurfaceWeights._fields))


class CudaSurface:
    def __init__(
        self, card: Device, planes: Tensor, transmittance: Tensor, v_planes: Tensor
    ) -> None:
        """Of a picture [CHANNELS, H, W]. It writes the channels of `v_planes` after the colour."""
        _, height, width = planes.shape
        self.v_transmittance = card.empty(height, width, 1)
        scratch = card.empty(surface.SCRATCH_PLANES, height + 2, width + 2).zero_()
        self._inputs = planes, transmittance
        self._outputs = v_planes, self.v_transmittance, scratch

    def run(self, launch: Launch, mask: Tensor | None, step: Step) -> None:
        camera = step.target.camera
        lens = np.array([camera.fx, camera.fy, camera.cx, camera.cy])
        arrays = *self._inputs, mask, *self._outputs
        job = Struct(*arrays, camera.width, camera.height, lens, weights_of(step))
        blocks = SURFACE_PASS.blocks_for(camera.width * camera.height)
        for number in range(_PASSES):
            launch(SURFACE_PASS, blocks, Struct(job, number))
