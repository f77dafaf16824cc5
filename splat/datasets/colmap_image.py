"""A registered image, as both forms of a COLMAP model store it."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import InputError
from .reconstruction import MAX_COORDINATE


@dataclass(frozen=True)
class ColmapImage:
    name: str
    camera_id: int
    pose: tuple[float, ...]  # world to camera: qw qx qy qz tx ty tz

    def world_to_camera(self, source: Path) -> np.ndarray:
        length = math.hypot(*self.pose[:4])
        if not (length > 1e-8 and all(abs(value) < MAX_COORDINATE for value in self.pose)):
            numbers = " ".join(f"{value:g}" for value in self.pose)
            raise InputError(
                source,
                f"the pose of {self.name} is not a rotation and a translation: {numbers}.",
                "Remove that image from the model, or solve the poses again.",
            )
        w, x, y, z = (value / length for value in self.pose[:4])
        tx, ty, tz = self.pose[4:]
        return np.array(
            [
                [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y), tx],
                [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x), ty],
                [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y), tz],
                [0, 0, 0, 1],
            ]
        )
