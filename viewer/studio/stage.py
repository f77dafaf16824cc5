"""The page's own coordinates: the subject at zero, upright along +z, and always of one size.

viser's speeds, clipping planes and handles have fixed sizes, and so suit any scene.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from ...splat.rendering.framing import Framing, look_at

SUBJECT_RADIUS = 2.5  # the keys fly two units a second


class Stage:
    def __init__(self, framing: Framing) -> None:
        _, down, forward = look_at(np.zeros(3), framing.up, -framing.home.rotation[2]).rotation
        self._rotation = np.array([np.cross(down, forward), down, forward])  # scene to stage
        self._centre = framing.centre
        self.scale = SUBJECT_RADIUS / framing.radius

    def points(self, in_scene: ArrayLike) -> np.ndarray:
        return self.directions(np.subtract(np.asarray(in_scene), self._centre)) * self.scale

    def directions(self, in_scene: ArrayLike) -> np.ndarray:
        return np.asarray(in_scene) @ self._rotation.T

    def scene_point(self, on_stage: ArrayLike) -> np.ndarray:
        return np.asarray(on_stage) @ self._rotation / self.scale + self._centre

    def scene_pose(self, wxyz: ArrayLike, position: ArrayLike) -> np.ndarray:
        """[4, 4], from the scene to the frame of something that stands on the stage."""
        to_stage = Rotation.from_quat(np.roll(np.asarray(wxyz), -1)).as_matrix()
        pose = np.eye(4)
        pose[:3, :3] = to_stage.T @ self._rotation
        pose[:3, 3] = -pose[:3, :3] @ self.scene_point(position)
        return pose
