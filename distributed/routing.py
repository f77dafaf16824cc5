"""Which cells a projected Gaussian is blended in."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..raster import rows as layout


@dataclass(frozen=True)
class Frustum:
    """A camera, as an eye and the rays through its pixels."""

    eye: np.ndarray  # [3]
    rays: np.ndarray  # [3, 3]: maps a pixel (x, y, 1) to its ray in the world, at depth 1
    width: int
    height: int

    @staticmethod
    def of(viewmat: np.ndarray, intrinsics: np.ndarray, width: int, height: int) -> "Frustum":
        to_world = np.linalg.inv(viewmat[:3, :3].astype(float))
        lens = np.array(intrinsics, float)
        lens[0, 1], lens[1, 0], lens[2] = 0, 0, (0, 0, 1)  # the rasterizer reads only four entries
        return Frustum(-to_world @ viewmat[:3, 3], to_world @ np.linalg.inv(lens), width, height)

    def route(self, heads: Tensor, reach: Tensor, boxes: np.ndarray) -> tuple[Tensor, Tensor]:
        """Returns the indices of pairs of a Gaussian and a cell that may blend it.

        `heads` [N, HEAD] are projected Gaussians, and `reach` [N, 2] their half-extents in pixels.
        A Gaussian is blended at points that all have its depth, within the rectangle around its
        footprint. It goes to every cell that the bounding box of those points meets.
        """
        centres, depths = heads[:, layout.CENTRE], heads[:, layout.DEPTH, None]
        first = (centres - reach).clamp_min(0)
        last = torch.minimum(centres + reach, heads.new_tensor([self.width, self.height]))
        rays = heads.new_tensor(self.rays)
        middle = torch.addmm(rays[:, 2], (first + last) / 2, rays[:, :2].T)
        half = ((last - first) / 2 + 0.5) @ rays[:, :2].abs().T + 1e-5
        low, high = (((middle + sign * half) * depths).T.contiguous() for sign in (-1, 1))
        planes = heads.new_tensor(boxes - self.eye)[..., None]
        meets = (high[0] >= planes[:, 0, 0]) & (low[0] <= planes[:, 1, 0])
        for axis in 1, 2:
            meets &= (high[axis] >= planes[:, 0, axis]) & (low[axis] <= planes[:, 1, axis])
        cells, gaussians = meets.nonzero().T
        return gaussians, cells
