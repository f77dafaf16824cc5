"""Composite the Gaussians that are dynamic into a picture of those that are not."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ...raster import rows as layout
from ...raster.native import BlendedView, Kernels
from ...raster.records import Options
from ..backends.parameters import STATE_FIELDS, Parameters
from ..backends.registry import get_fused_backend
from ..backends.stages import Stages
from ..camera import Camera
from ..gaussians import Vector
from .dome import DomeConstraint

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
class Composite:
    image: Tensor  # [H, W, 3], stored plane by plane
    _backdrop: Tensor
    _blended: BlendedView
    _rows: Tensor
    _dynamic: int

    def backward(self, v_image: Tensor, *, moments: bool, absgrad: bool = False) -> Tensor:
        """The rows of the Gaussians that are dynamic, as `BlendedView.backward` leaves them."""
        v_transmittance = (v_image.permute(2, 0, 1) * self._backdrop).sum(0)[..., None]
        v_rows = torch.empty_like(self._rows)
        self._blended.backward(v_image, v_transmittance, absgrad, v_rows, moments)
        return v_rows[: self._dynamic]


@dataclass(frozen=True)
class StaticLayers:
    """The sleeping Gaussians, as one camera sees them."""

    backdrop: Tensor  # [3, H, W]: those behind everything that is dynamic, drawn once
    front: Projected  # the rest, which must be sorted in among them

    def draw(self, kernels: Kernels, dynamic: Projected) -> Composite:
        rows, boxes = dynamic
        if len(self.front.rows):
            rows, boxes = (
                torch.cat([rows, self.front.rows]),
                torch.cat([boxes, self.front.boxes], 1),
            )
        planes = torch.empty_like(self.backdrop)
        transmittance = planes.new_empty(*planes.shape[1:], 1)
        blended = kernels.blend(rows, boxes, None, (planes.permute(1, 2, 0), transmittance), True)
        image = torch.addcmul(planes, transmittance[..., 0], self.backdrop).permute(1, 2, 0)
        return Composite(image, self.backdrop, blended, rows, len(dynamic.rows))


def drawn(kernels: Kernels, projected: Projected, size: tuple[int, int], behind: Tensor) -> Tensor:
    """[3, H, W], over the colour `behind`."""
    planes = behind.new_empty(3, *size)
    if not len(projected.rows):
        return planes.copy_(behind[:, None, None])
    kernels.blend(*projected, behind, (planes.permute(1, 2, 0), behind.new_empty(*size, 1)), False)
    return planes


def stages_named(backend: str) -> Stages:
    return Stages(get_fused_backend(backend, "train video", training=True))


@dataclass(frozen=True)
class FrameContext:
    stages: Stages
    near_plane: float
    background: Vector
    dome: DomeConstraint | None = None

    @property
    def device(self) -> torch.device:
        return self.stages.kernels.device

    @property
    def options(self) -> Options:
        return Options(self.near_plane)

    def parameters(self, values: Tensor) -> Parameters:
        """On the device, with an optimizer that starts afresh."""
        return Parameters.from_rows(torch.nn.functional.pad(values, (0, STATE_FIELDS))).to(
            self.device
        )

    def project(self, parameters: Parameters, camera: Camera, coarse: bool = False) -> Projected:
        """On a `coarse` grid Gaussians are smaller than a cell, and must not be fattened."""
        if not len(parameters):
            rows = torch.empty(0, layout.row_floats(3), device=self.device, dtype=torch.float32)
            return Projected(rows, rows.new_empty(self.stages.kernels.box_fields, 0))
        options = Options(self.near_plane, antialiased=coarse)
        return Projected(*self.stages.project(parameters, camera, options, parameters.sh_degree))
