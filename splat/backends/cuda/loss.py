"""The loss and its gradient on the card."""

from pathlib import Path

from torch import Tensor

from ....raster.cuda.arguments import Array, Floats
from ....raster.cuda.device import Device, Kernel, Launch
from ....raster.cuda.source import source
from ..evidence import grid_stride
from .families import EXPOSURE, LOSS
from .photos import Photo
from .step_floats import StepFloats
from .structs import LossJob, TallyJob

# Keep in step with loss.cu.
_STRIP_COLUMNS, _RUN, _HALO = 128, 8, 10
# As many as an H100 runs at once. Each block works through its halo, so more would only add work.
_BLOCKS = 396

COMPARE = Kernel(source(Path(__file__).with_name("loss.cu")), "compare", _STRIP_COLUMNS, LOSS)
TALLY = Kernel(source(Path(__file__).with_name("tally.cu")), "tally", 128, EXPOSURE)


class CudaLoss:
    def __init__(self, card: Device, height: int, width: int, channels: int = 3) -> None:
        """Channels after the colour are left to the caller."""
        self.v_planes = card.empty(channels, height, width)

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
        strips, block_rows = _division(width, height)
        common = {
            "image": planes,
            "photo": photo.pixels,
            "mask": photo.mask,
            "width": width,
            "height": height,
            "photo_channels": channels,
            "background": floats.photo_background,
            "exposure": floats.exposure,
        }
        job = LossJob(
            **common,
            v_image=self.v_planes,
            loss=loss,
            strips=strips,
            block_rows=block_rows,
            ssim_weight=floats.ssim_weight,
        )
        launch(COMPARE, 3 * strips * -(-height // block_rows), job)
        if evidence is not None:
            stride = grid_stride(width, height)
            blocks = TALLY.blocks_for(-(-width // stride) * -(-height // stride))
            launch(TALLY, blocks, TallyJob(**common, sums=evidence, stride=stride))


def _division(width: int, height: int) -> tuple[int, int]:
    """How many strips cover a picture, and how many rows of a strip each block takes."""
    strips = max(-(-(width - 2 * _HALO) // (_STRIP_COLUMNS - 2 * _HALO)), 1)
    rows = -(-height // max(_BLOCKS // (3 * strips), 1))
    return strips, rows + -(rows + _HALO) % _RUN  # with the halo, a whole number of runs
