"""The loss and its gradient on the card."""

from pathlib import Path

import numpy as np
from torch import Tensor

from ...raster.cuda.device import Device, Kernel, Launch, Struct
from ...raster.cuda.source import source
from .photos import Photo

_TILE = 32
_LOSS = source(Path(__file__).with_name("loss.cu"))
COMPARE = Kernel(_LOSS, "compare", 256)
LOSS_GRADIENT = Kernel(_LOSS, "loss_gradient", 256)


class CudaLoss:
    def __init__(self, card: Device, height: int, width: int) -> None:
        self.v_planes = card.empty(3, height, width)
        self._derivatives = card.empty(3, 3, height, width)

    def run(
        self,
        launch: Launch,
        planes: Tensor,
        photo: Photo,
        background: np.ndarray,
        ssim_weight: float,
        loss: Tensor,
    ) -> None:
        """Of a picture [3, H, W]. Writes `v_planes`, and adds to the float32 at `loss`."""
        height, width, channels = photo.pixels.shape
        arrays = planes, photo.pixels, photo.mask, self._derivatives, self.v_planes, loss
        job = Struct(*arrays, width, height, channels, background, float(ssim_weight))
        blocks = 3 * -(-width // _TILE) * -(-height // _TILE)
        launch(COMPARE, blocks, job)
        launch(LOSS_GRADIENT, blocks, job)
