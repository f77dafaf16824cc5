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
        (fx, _, cx), (_, fy, cy), _ = intrinsics.astype(float)  # the rasterizer reads only these
        from_pixels = np.array([[1 / fx, 0, -cx / fx], [0, 1 / fy, -cy / fy], [0, 0, 1]])
        return Frustum(-to_world @ viewmat[:3, 3], to_world @ from_pixels, width, height)
