"""The pinhole camera that every view is drawn with."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..raster.records import Options, Views
from ..raster.rows import camera_constants, camera_floats


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera that looks along +z with +y down. The first pixel's centre is at (0.5,
    0.5)."""

    world_to_camera: np.ndarray  # [4, 4] float64
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "world_to_camera", np.asarray(self.world_to_camera, np.float64))

    @property
    def rotation(self) -> np.ndarray:
        """World to camera, [3, 3]. Its rows are the camera's right, down and forward."""
        return self.world_to_camera[:3, :3]

    @property
    def position(self) -> np.ndarray:
        return -self.rotation.T @ self.world_to_camera[:3, 3]

    @property
    def intrinsics(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1.0]])

    def views(self, device: torch.device | None = None) -> Views:
        """Returns the camera in the form that the rasterizer takes."""
        matrices = self.world_to_camera[None], self.intrinsics[None]
        view, intrinsics = (torch.tensor(m, dtype=torch.float32, device=device) for m in matrices)
        return Views(view, intrinsics, self.width, self.height)

    def floats(self, options: Options) -> np.ndarray:
        """Returns the camera in the form that the kernels take."""
        constants = camera_constants(self.width, self.height, options)
        return camera_floats(self.world_to_camera, self.intrinsics, constants)

    def resized(self, width: int, height: int) -> "Camera":
        """Returns a camera with the same field of view and another size in pixels."""
        x, y = width / self.width, height / self.height
        return Camera(
            self.world_to_camera, self.fx * x, self.fy * y, self.cx * x, self.cy * y, width, height
        )

    def within(self, pixels: float) -> "Camera":
        """Returns the camera, shrunk if necessary to about this many pixels."""
        shrink = min(1.0, math.sqrt(pixels / (self.width * self.height)))
        return self.resized(math.ceil(self.width * shrink), math.ceil(self.height * shrink))

    def relative_to(self, origin: np.ndarray) -> "Camera":
        """Returns the same camera in coordinates whose zero is at `origin`."""
        moved = self.world_to_camera.copy()
        moved[:3, 3] += self.rotation @ origin
        return replace(self, world_to_camera=moved)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the pixel coordinates [..., 2] and camera z [...] of world points [..., 3]."""
        local = points @ self.rotation.T + self.world_to_camera[:3, 3]
        depth = local[..., 2]
        with np.errstate(divide="ignore", invalid="ignore"):
            pixels = local[..., :2] / depth[..., None] * (self.fx, self.fy) + (self.cx, self.cy)
        return pixels, depth

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """Returns the world directions [..., 3] through pixels [..., 2], scaled to a camera z of
        1."""
        plane = (pixels - (self.cx, self.cy)) / (self.fx, self.fy)
        return np.concatenate([plane, np.ones_like(plane[..., :1])], axis=-1) @ self.rotation


def downscaled_size(width: int, height: int, factor: float) -> tuple[int, int]:
    """Returns a size divided by `factor`. Halves round to even."""
    return round(width / factor), round(height / factor)
