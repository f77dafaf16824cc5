"""A camera's picture as a coarse grid of cells, and where points fall on it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from ..camera import Camera
from ..captures.capture import View
from ..gaussians import Vector
from . import recipe


class Landing(NamedTuple):
    cells: np.ndarray  # [P]: indices into the flattened grid; any valid one where not `inside`
    depths: np.ndarray  # [P]
    inside: np.ndarray  # [P]


@dataclass(frozen=True, eq=False)
class Grid:
    cell: int  # pixels on a cell's side. What is left at the right and the bottom is dropped.
    camera: Camera  # whose pixels are the cells

    @staticmethod
    def of(camera: Camera) -> "Grid":
        sides = camera.width, camera.height
        cell = min(math.ceil(max(sides) / recipe.GRID_SIDE), *sides)
        lens = (length / cell for length in (camera.fx, camera.fy, camera.cx, camera.cy))
        width, height = (side // cell for side in sides)
        return Grid(cell, Camera(camera.world_to_camera, *lens, width, height))  # pyright: ignore

    @property
    def shape(self) -> tuple[int, int]:
        return self.camera.height, self.camera.width

    def colors(self, view: View, background: Vector) -> np.ndarray:
        """[h, w, 3] uint8."""
        colors = self._means(view.pixels[..., :3])
        if view.pixels.shape[2] == 3:
            return colors
        behind = (255 - self._means(view.pixels[..., 3]))[..., None] * np.array(background)
        return (colors + behind).clip(0, 255).astype(np.uint8)

    def counted(self, view: View) -> np.ndarray:
        """[h, w]: the cells that the view's mask keeps whole."""
        return np.ones(self.shape, bool) if view.mask is None else self._means(view.mask) == 255

    def land(self, points: np.ndarray) -> Landing:
        """`points` is [3, P] float32."""
        camera = self.camera
        matrix = (camera.intrinsics @ camera.world_to_camera[:3]).astype(np.float32)
        x, y, depths = matrix[:, :3] @ points + matrix[:, 3:]
        with np.errstate(all="ignore"):
            x, y = x / depths, y / depths
            inside = (depths > 0) & (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
            cells = y.astype(np.int32) * camera.width + x.astype(np.int32)
        return Landing(cells * inside, depths, inside)

    def nearest(self, landing: Landing, chosen: np.ndarray) -> np.ndarray:
        """[h, w]: the least depth of the `chosen` points in each cell, or infinity."""
        depths = np.full(self.shape, np.inf, np.float32)
        chosen = chosen & landing.inside
        np.minimum.at(depths.reshape(-1), landing.cells[chosen], landing.depths[chosen])
        return depths

    def _means(self, pixels: np.ndarray) -> np.ndarray:
        box = 0, 0, self.camera.width * self.cell, self.camera.height * self.cell
        return np.array(Image.fromarray(pixels).reduce(self.cell, box))


def widened(cells: np.ndarray, reach: int) -> np.ndarray:
    """Each cell takes the greatest value within `reach`."""
    return ndimage.maximum_filter(cells, 2 * reach + 1, mode="nearest")
