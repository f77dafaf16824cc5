"""A camera's picture as a coarse grid of cells, and the projection of points onto it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor

from ..camera import Camera
from ..datasets.capture import View
from ..gaussians import Vector
from . import hyperparameters as hp


class GridHits(NamedTuple):
    """Where P points fall on a grid."""

    cells: Tensor  # [P] int64: indices into the flattened grid; any valid one where not `inside`
    depths: Tensor  # [P]
    inside: Tensor  # [P]

    def look_up(self, cells: np.ndarray) -> Tensor:
        """Returns each point's value in `cells` [h, w]."""
        return torch.from_numpy(cells).to(self.cells.device).flatten().index_select(0, self.cells)


@dataclass(frozen=True, eq=False)
class Grid:
    cell: int  # pixels on a cell's side. What is left at the right and the bottom is dropped.
    camera: Camera  # whose pixels are the cells

    @staticmethod
    def of(camera: Camera) -> "Grid":
        sides = camera.width, camera.height
        cell = min(math.ceil(max(sides) / hp.GRID_SIDE), *sides)
        lens = (length / cell for length in (camera.fx, camera.fy, camera.cx, camera.cy))
        width, height = (side // cell for side in sides)
        return Grid(cell, Camera(camera.world_to_camera, *lens, width, height))  # pyright: ignore

    @property
    def shape(self) -> tuple[int, int]:
        return self.camera.height, self.camera.width

    def colors(self, view: View, background: Vector) -> np.ndarray:
        """Returns the mean colour of each cell over `background`, as [h, w, 3] uint8."""
        colors = self._means(view.pixels[..., :3])
        if view.pixels.shape[2] == 3:
            return colors
        behind = (255 - self._means(view.pixels[..., 3]))[..., None] * np.array(background)
        return (colors + behind).clip(0, 255).astype(np.uint8)

    def counted(self, view: View) -> np.ndarray:
        """Returns the cells [h, w] of which the view's mask keeps every pixel."""
        return np.ones(self.shape, bool) if view.mask is None else self._means(view.mask) == 255

    def locate(self, points: Tensor) -> GridHits:
        """Projects `points`, which are [3, P] float32 on any device."""
        camera = self.camera
        matrix = (camera.intrinsics @ camera.world_to_camera[:3]).astype(np.float32)
        if points.is_cpu:  # numpy's matrix product is the faster there
            x, y, depths = torch.from_numpy(matrix[:, :3] @ points.numpy() + matrix[:, 3:])
        else:  # a GPU's matrix product may be set to a lower precision
            columns = points.new_tensor(matrix.T)[..., None]
            x, y, depths = (columns[:3] * points[:, None]).sum(0) + columns[3]
        x, y = x / depths, y / depths
        inside = (depths > 0) & (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
        return GridHits(((y.int() * camera.width + x.int()) * inside).long(), depths, inside)

    def nearest(self, hits: GridHits, chosen: Tensor) -> np.ndarray:
        """Returns the least depth [h, w] of the `chosen` points in each cell, or infinity."""
        depths = hits.depths.where(chosen & hits.inside, torch.inf)
        least = depths.new_full(self.shape, torch.inf)
        least.view(-1).scatter_reduce_(0, hits.cells, depths, "amin")
        return least.cpu().numpy()

    def farthest(self, hits: GridHits) -> Tensor:
        """Returns the greatest depth [h, w] of the points in each cell, or zero."""
        most = hits.depths.new_zeros(self.shape)
        most.view(-1).scatter_reduce_(0, hits.cells, hits.depths * hits.inside, "amax")
        return most

    def _means(self, pixels: np.ndarray) -> np.ndarray:
        box = 0, 0, self.camera.width * self.cell, self.camera.height * self.cell
        return np.array(Image.fromarray(pixels).reduce(self.cell, box))


def dilated(cells: np.ndarray, reach: int) -> np.ndarray:
    """Returns the greatest value within `reach` of each cell."""
    return ndimage.maximum_filter(cells, 2 * reach + 1, mode="nearest")
