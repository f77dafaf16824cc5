"""Drawing the dynamic Gaussians into a picture of the static ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ...raster import rows as layout
from ...raster.native import Kernels
from ...raster.records import Options
from ..backends.backend import FusedBackend, Projected
from ..backends.parameters import STATE_FIELDS, Parameters
from ..backends.step import COLOR_ONLY, Channels, Loss, Planes, SurfaceWeights
from ..camera import Camera
from ..gaussians import Vector
from ..train.hyperparameters import Hyperparameters
from .dome import DomeConstraint
from .grid import Grid

_BOX_CENTRE = slice(2, 4)  # fields of a GPU's boxes; the CPU's boxes have only the two before


@dataclass(frozen=True)
class FrameContext:
    """How all the later frames of a run are drawn and trained."""

    backend: FusedBackend
    options: Options
    background: Vector
    dome: DomeConstraint | None = None
    losses: Sequence[Loss] = ()
    surface: SurfaceWeights | None = None
    ssim_weight: float = Hyperparameters.ssim_weight

    @property
    def channels(self) -> Channels:
        return Channels(surface=self.surface is not None, depth=bool(self.losses))

    def parameters(self, values: Tensor) -> Parameters:
        """Returns the values on the device, with an optimizer state that starts afresh."""
        rows = torch.nn.functional.pad(values, (0, STATE_FIELDS))
        return Parameters.from_rows(rows).to(self.backend.device)

    def project(self, parameters: Parameters, camera: Camera) -> Projected:
        """Projects with a training step's channels, into buffers that the next call overwrites."""
        degree = parameters.sh_degree
        return self.backend.project(parameters, camera, self.options, degree, self.channels)

    def project_coarse(self, parameters: Parameters, grid: Grid) -> Projected:
        """Projects colours onto a grid. Gaussians are smaller than its cells, so antialiasing keeps
        the low-pass filter from making them look larger."""
        options = replace(self.options, antialiased=self.options.antialiased or grid.cell > 1)
        return self.backend.project(parameters, grid.camera, options, parameters.sh_degree)


class StaticLayers(NamedTuple):
    """The static Gaussians, as one camera sees them."""

    backdrop: Planes  # those behind every dynamic one, drawn once over the background
    front: Projected  # the others, which are sorted in among the dynamic ones at each step


class BackdropCompositor:
    """The compositor with which later frames run `train_step`. It scales gradients by `weight`."""

    def __init__(self, kernels: Kernels, static: StaticLayers, weight: float = 1.0) -> None:
        self._kernels, self._static, self._weight = kernels, static, weight

    def forward(self, pages: Iterable[Projected], background: Vector, out: Planes) -> None:
        """The backdrop already holds the background."""
        ((rows, boxes),), (backdrop, front) = pages, self._static
        self._dynamic_rows = len(rows)
        if len(front.rows):
            rows, boxes = torch.cat([rows, front.rows]), torch.cat([boxes, front.boxes], 1)
        own = torch.empty_like(backdrop.channels)  # the backward blend reads it as it was drawn
        light = own.new_empty(*own.shape[1:], 1)
        self._blended = self._kernels.blend(rows, boxes, None, (own.permute(1, 2, 0), light), True)
        self._shape = rows.shape
        torch.addcmul(own, light[..., 0], backdrop.channels, out=out.channels)
        if out.transmittance is not None and backdrop.transmittance is not None:
            torch.mul(light, backdrop.transmittance, out=out.transmittance)

    def backward(self, gradient: Planes, absgrad: bool) -> list[tuple[int, Tensor]]:
        for part in gradient:
            if part is not None:
                part.mul_(self._weight)
        return [(0, self.differentiate(gradient, absgrad, moments=True))]

    def differentiate(self, gradient: Planes, absgrad: bool, moments: bool) -> Tensor:
        """Returns the dynamic Gaussians' rows, as `BlendedView.backward` leaves them."""
        backdrop = self._static.backdrop
        v_light = (gradient.channels * backdrop.channels).sum(0)[..., None]
        if gradient.transmittance is not None and backdrop.transmittance is not None:
            v_light.addcmul_(gradient.transmittance, backdrop.transmittance)
        v_rows = v_light.new_empty(self._shape)
        self._blended.backward(gradient.image, v_light, absgrad, v_rows, moments)
        return v_rows[: self._dynamic_rows]


def cropped(projected: Projected, indices: Tensor, corner: tuple[int, int]) -> Projected:
    """Returns those Gaussians as they are seen in a crop of the picture that starts at `corner`."""
    padding = layout.round_up(len(indices)) - len(indices)
    rows = torch.nn.functional.pad(projected.rows.index_select(0, indices), (0, 0, 0, padding))
    boxes = torch.nn.functional.pad(projected.boxes.index_select(1, indices), (0, padding))
    rows[:, layout.CENTRE] -= rows.new_tensor(corner)
    for field, offset in zip(boxes[_BOX_CENTRE], corner, strict=False):
        field -= offset
    return Projected(rows, boxes)


def draw_backdrop(context: FrameContext, projected: Projected, size: tuple[int, int]) -> Planes:
    """Draws a training step's channels. The transmittance is kept only if a loss reads it."""
    channels, rows = context.channels, projected.rows
    behind = rows.new_tensor((*context.background, *[0] * (channels.count - 3)))
    planes, light = rows.new_empty(channels.count, *size), rows.new_empty(*size, 1)
    if len(rows):
        context.backend.kernels.blend(*projected, behind, (planes.permute(1, 2, 0), light), False)
    else:
        planes.copy_(behind[:, None, None])
        light.fill_(1)
    return Planes(planes, None if channels == COLOR_ONLY else light)
