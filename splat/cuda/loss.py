"""The loss and its gradient on the card."""

from pathlib import Path

from torch import Tensor

from ...raster.cuda.device import Array, Device, Floats, Kernel, Launch, Struct
from ...raster.cuda.source import source
from ..training.evidence import grid_stride
from .families import EXPOSURE, LOSS
from .photos import Photo
from .step_floats import StepFloats

_TILE = 32
_LOSS = source(Path(__file__).with_name("loss.cu"))
COMPARE = Kernel(_LOSS, "compare", 256, LOSS)
LOSS_GRADIENT = Kernel(_LOSS, "loss_gradient", 256, LOSS)
TALLY = Kernel(source(Path(__file__).with_name("tally.cu")), "tally", 128, EXPOSURE)


class CudaLoss:
    def __init__(self, card: Device, height: int, width: int, channels: int = 3) -> None:
        """Channels after the colour are left to the caller."""
        self.v_planes = card.empty(channels, height, width)
        self._derivatives = card.empty(3, 3, height, width)

    def run(
        self,
        launch: Launch,
        planes: Tensor,
        photo: Photo[Array],
        floats: StepFloats[Floats],
        loss: Array,
        evidence: Tensor | None,
    ) -> None:
        """Of a picture [3, H, W]. Writes `v_planes`, and adds to the float32 at `loss`, and
        its tally to the `evidence`."""
        height, width, channels = photo.pixels.shape
        arrays = planes, photo.pixels, photo.mask, self._derivatives, self.v_planes, loss
        background, exposure = floats.photo_background, floats.exposure
        job = Struct(*arrays, width, height, channels, background, floats.ssim_weight, exposure)
        blocks = 3 * -(-width // _TILE) * -(-height // _TILE)
        launch(COMPARE, blocks, job)
        launch(LOSS_GRADIENT, blocks, job)
        if evidence is not None:
            stride = grid_stride(width, height)
            sizes = width, height, channels, stride
            job = Struct(*arrays[:3], evidence, *sizes, background, exposure)
            launch(TALLY, TALLY.blocks_for(-(-width // stride) * -(-height // stride)), job)
