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
from ..datasets.capture import View
from . import hyperparameters as hp
from .change_detection import Observation
from .compositor import Composite, FrameContext, StaticLayers, drawn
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

    def draw_coarse(self, context: FrameContext, dynamic: Parameters) -> tuple[Composite, Tensor]:
        """Returns the picture on the grid, and its residual [3, h, w] against the photo."""
        grid = self.observation.grid
        projected = context.project(dynamic, grid.camera, grid.cell > 1)
        composite = self.static_layers.draw(context.stages.kernels, projected)
        return composite, (composite.image.permute(2, 0, 1) - self.colors) * self.weights


def make_windows(
    context: FrameContext, observation: Observation, static: Parameters, dynamic: Tensor
) -> WindowedView:
    """Finds a view's windows, and draws the static Gaussians in them. `dynamic` [3, P] is where the
    dynamic ones are predicted to be."""
    view, grid, device = observation.view, observation.grid, context.device
    farthest = grid.farthest(grid.locate(dynamic))

    projected = context.project(static, view.camera)
    shown = (projected.boxes[0] > 0).nonzero()[:, 0]
    x, y, depths = projected.rows[:, [0, 1, layout.DEPTH]][shown].T.contiguous()
    reach_x, reach_y = projected.boxes[:2].index_select(1, shown)
    reaches = torch.maximum(reach_x, reach_y) / grid.cell
    in_front = depths < _farthest_near(farthest, x / grid.cell, y / grid.cell, reaches)

    behind, windows = torch.tensor(context.background, dtype=torch.float32, device=device), []
    backdrop = behind.new_zeros(3, *grid.shape)
    weights, fronts = np.zeros(grid.shape, np.float32), torch.zeros_like(in_front)
    for rows, columns in _regions((farthest > 0).cpu().numpy(), observation.changed):
        crop = _cropped(view, _in_pixels(rows, grid.cell), _in_pixels(columns, grid.cell))
        left, top = corner = columns.start * grid.cell, rows.start * grid.cell
        height, width = size = crop.pixels.shape[:2]
        touches = (x + reach_x > left) & (x - reach_x < left + width)
        touches &= (y + reach_y > top) & (y - reach_y < top + height)
        back, front = (
            projected.select(shown[touches & side], corner) for side in (~in_front, in_front)
        )
        static_layers = StaticLayers(drawn(context.stages.kernels, back, size, behind), front)
        windows.append(Window(crop, static_layers))
        backdrop[:, rows, columns] = torch.nn.functional.avg_pool2d(
            static_layers.backdrop, grid.cell
        )
        weights[rows, columns] = observation.counted[rows, columns]
        fronts |= touches & in_front
    front = static.select(shown[fronts])
    static_layers = StaticLayers(backdrop, context.project(front, grid.camera, grid.cell > 1))
    colors = (
        torch.from_numpy(observation.colors).to(device).permute(2, 0, 1).contiguous().float() / 255
    )
    return WindowedView(
        observation, windows, static_layers, colors, torch.from_numpy(weights).to(device)
    )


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


def _cropped(view: View, rows: slice, columns: slice) -> View:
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
