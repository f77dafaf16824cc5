"""A camera as the exchange of halos and the clipping of cells see it."""

from dataclasses import dataclass

import numpy as np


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
