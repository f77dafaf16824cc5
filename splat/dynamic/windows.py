"""The windows of a photo: the rectangles in which something moves. Nothing else is drawn or
compared."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ...raster import rows as layout
from ..backends.parameters import Parameters
from ..backends.step import Planes
from ..datasets.capture import View
from . import hyperparameters as hp
from .change_detection import Observation
from .compositor import BackdropCompositor, FrameContext, StaticLayers, cropped, draw_backdrop
from .grid import dilated

_REACHES = 1, 2, 4, 8, 16, 32  # in cells: a Gaussian's own is rounded up to one of these


class Window(NamedTuple):
    view: View  # cropped to the window
    static_layers: StaticLayers


@dataclass(frozen=True)
class WindowedView:
    """One camera's view of a frame, prepared for tracking and refining."""

    observation: Observation
    windows: list[Window]
    # These are on the camera's grid, for tracking.
    static_layers: StaticLayers
    colors: Tensor  # [3, h, w], from 0 to 1
    weights: Tensor  # [h, w]: 1 in the windows

    def draw_coarse(
        self, context: FrameContext, dynamic: Parameters
    ) -> tuple[BackdropCompositor, Tensor]:
        """Draws the grid. Returns the compositor, and the residual [3, h, w] against the photo."""
        projected = context.project_coarse(dynamic, self.observation.grid)
        compositor = BackdropCompositor(context.backend.kernels, self.static_layers)
        picture = Planes(torch.empty_like(self.colors), None)
        compositor.forward([projected], context.background, picture)
        return compositor, (picture.channels - self.colors) * self.weights


def make_windows(
    context: FrameContext, observation: Observation, static: Parameters, dynamic: Tensor
) -> WindowedView:
    """Finds a view's windows, and draws the static Gaussians in them. `dynamic` [3, P] is where the
    dynamic ones are predicted to be.

    A custom loss may compare the picture with data of its own, so it gets the whole view as one
    window.
    """
    view, grid, device = observation.view, observation.grid, context.backend.device
    farthest = grid.farthest(grid.locate(dynamic))

    projected = context.project(static, view.camera)
    shown = (projected.boxes[0] > 0).nonzero()[:, 0]
    x, y, depths = projected.rows[:, [0, 1, layout.DEPTH]][shown].T.contiguous()
    reach_x, reach_y = projected.boxes[:2].index_select(1, shown)
    reaches = torch.maximum(reach_x, reach_y) / grid.cell
    in_front = depths < _farthest_near(farthest, x / grid.cell, y / grid.cell, reaches)

    def window_of(crop: View, left: int, top: int) -> tuple[Window, Tensor]:
        height, width = size = crop.pixels.shape[:2]
        touches = (x + reach_x > left) & (x - reach_x < left + width)
        touches &= (y + reach_y > top) & (y - reach_y < top + height)
        back, front = (
            cropped(projected, shown[touches & side], (left, top)) for side in (~in_front, in_front)
        )
        return Window(crop, StaticLayers(draw_backdrop(context, back, size), front)), touches

    windows, backdrop = [], x.new_zeros(3, *grid.shape)
    weights, in_windows = np.zeros(grid.shape, np.float32), torch.zeros_like(in_front)
    for rows, columns in _regions((farthest > 0).cpu().numpy(), observation.changed):
        crop = _cropped_view(view, _in_pixels(rows, grid.cell), _in_pixels(columns, grid.cell))
        window, touches = window_of(crop, columns.start * grid.cell, rows.start * grid.cell)
        windows.append(window)
        color = window.static_layers.backdrop.channels[:3]
        backdrop[:, rows, columns] = torch.nn.functional.avg_pool2d(color, grid.cell)
        weights[rows, columns] = observation.counted[rows, columns]
        in_windows |= touches
    if windows and context.losses:
        windows = [window_of(view, 0, 0)[0]]

    front = context.project_coarse(static.select(shown[in_windows & in_front]), grid).clone()
    coarse = StaticLayers(Planes(backdrop, None), front)
    colors = torch.from_numpy(observation.colors).to(device).permute(2, 0, 1).contiguous()
    counted = torch.from_numpy(weights).to(device)
    return WindowedView(observation, windows, coarse, colors.float() / 255, counted)


def _farthest_near(farthest: Tensor, x: Tensor, y: Tensor, reaches: Tensor) -> Tensor:
    """Returns, for each footprint, the depth of the farthest dynamic Gaussian that it may overlap,
    or zero."""
    maps = [_dilated(farthest, reach + hp.WINDOW_MARGIN) for reach in _REACHES]
    maps.append(farthest.max().expand_as(farthest))
    height, width = farthest.shape
    rows, columns = y.clamp(0, height - 1).long(), x.clamp(0, width - 1).long()
    levels = torch.bucketize(reaches, reaches.new_tensor(_REACHES))
    return torch.stack(maps).flatten().index_select(0, (levels * height + rows) * width + columns)


def _dilated(depths: Tensor, reach: int) -> Tensor:
    if depths.is_cpu:  # where the filter's time does not grow with the reach
        return torch.from_numpy(dilated(depths.numpy(), reach))
    for sides in (reach, 0), (0, reach):
        window = [2 * side + 1 for side in sides]
        depths = torch.nn.functional.max_pool2d(depths[None], window, 1, sides)[0]
    return depths


def _regions(occupied: np.ndarray, changed: np.ndarray) -> list[tuple[slice, slice]]:
    """Returns disjoint rectangles around the occupied and the changed cells. Specks of change are
    left out."""
    labels = _labels(dilated(occupied | changed, hp.WINDOW_MARGIN))
    moving, changes = (
        np.bincount(labels[cells], minlength=labels.max() + 1) for cells in (occupied, changed)
    )
    kept = (moving > 0) | (changes >= hp.SMALLEST_WINDOW)
    covered, boxes = kept[labels], []
    while boxes != (boxes := ndimage.find_objects(_labels(covered))):
        for box in boxes:
            covered[box] = True
    return boxes


def _labels(cells: np.ndarray) -> np.ndarray:
    """Numbers the connected components, from 1."""
    labels = np.empty(cells.shape, np.int32)
    ndimage.label(cells, output=labels)
    return labels


def _in_pixels(cells: slice, cell: int) -> slice:
    return slice(cells.start * cell, cells.stop * cell)


def _cropped_view(view: View, rows: slice, columns: slice) -> View:
    pixels = np.ascontiguousarray(view.pixels[rows, columns])
    mask = None if view.mask is None else np.ascontiguousarray(view.mask[rows, columns])
    camera = replace(
        view.camera,
        cx=view.camera.cx - columns.start,
        cy=view.camera.cy - rows.start,
        width=pixels.shape[1],
        height=pixels.shape[0],
    )
    return View(view.name, view.path, camera, pixels, mask)
