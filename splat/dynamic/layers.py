"""Drawing the Gaussians that are awake into a picture of those that are not."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ...raster import rows as layout
from ...raster.native import BlendedView, Kernels

_BOX_CENTRE = slice(2, 4)  # of a card's boxes. The CPU's end before it, after the two reaches.


class Projected(NamedTuple):
    rows: Tensor  # [padded, stride]
    boxes: Tensor  # [fields, padded]

    def select(self, indices: Tensor, corner: tuple[int, int]) -> "Projected":
        """As seen in a crop of the picture that starts at `corner`."""
        padding = layout.round_up(len(indices)) - len(indices)
        rows = torch.nn.functional.pad(self.rows.index_select(0, indices), (0, 0, 0, padding))
        boxes = torch.nn.functional.pad(self.boxes.index_select(1, indices), (0, padding))
        rows[:, layout.CENTRE] -= rows.new_tensor(corner)
        for field, offset in zip(boxes[_BOX_CENTRE], corner, strict=False):
            field -= offset
        return Projected(rows, boxes)


@dataclass(frozen=True)
class Drawing:
    image: Tensor  # [H, W, 3], stored plane by plane
    _backdrop: Tensor
    _blended: BlendedView
    _rows: Tensor
    _awake: int

    def backward(self, v_image: Tensor, *, moments: bool, absgrad: bool = False) -> Tensor:
        """The rows of the Gaussians that are awake, as `BlendedView.backward` leaves them."""
        v_transmittance = (v_image.permute(2, 0, 1) * self._backdrop).sum(0)[..., None]
        v_rows = torch.empty_like(self._rows)
        self._blended.backward(v_image, v_transmittance, absgrad, v_rows, moments)
        return v_rows[: self._awake]


@dataclass(frozen=True)
class Still:
    """The sleeping Gaussians, as one camera sees them."""

    backdrop: Tensor  # [3, H, W]: those behind everything that is awake, drawn once
    front: Projected  # the rest, which must be sorted in among them

    def with_awake(self, kernels: Kernels, awake: Projected) -> Drawing:
        rows, boxes = awake
        if len(self.front.rows):
            rows, boxes = (
                torch.cat([rows, self.front.rows]),
                torch.cat([boxes, self.front.boxes], 1),
            )
        planes = torch.empty_like(self.backdrop)
        transmittance = planes.new_empty(*planes.shape[1:], 1)
        blended = kernels.blend(rows, boxes, None, (planes.permute(1, 2, 0), transmittance), True)
        image = torch.addcmul(planes, transmittance[..., 0], self.backdrop).permute(1, 2, 0)
        return Drawing(image, self.backdrop, blended, rows, len(awake.rows))


def drawn(kernels: Kernels, projected: Projected, size: tuple[int, int], behind: Tensor) -> Tensor:
    """[3, H, W], over the colour `behind`."""
    planes = behind.new_empty(3, *size)
    if not len(projected.rows):
        return planes.copy_(behind[:, None, None])
    kernels.blend(*projected, behind, (planes.permute(1, 2, 0), behind.new_empty(*size, 1)), False)
    return planes
