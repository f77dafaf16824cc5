"""What the consistency checks are given, whether it is a capture or the first frame of footage."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from ...camera import Camera
from ..capture import View
from ..faces import plain_camera
from ..lens import Lens
from ..reconstruction import Points
from .thumbnails import SAMPLED_PHOTOS, Thumbnail, Thumbnails, as_thumbnail, evenly, project, shrink

_SIGHT_PHOTOS = 64
_BARELY_SEEN = 0.01  # of the points


@dataclass(frozen=True, eq=False)
class PosedPhotos:
    source: Path  # the file that the poses came from
    names: Sequence[str]
    lenses: Sequence[Lens]
    poses: np.ndarray  # [N, 4, 4], world to camera
    thumbnails: Thumbnails
    opengl_axes: bool = False  # whether that file's cameras look along -z with +y up

    @staticmethod
    def of_views(views: Sequence[View], origin: np.ndarray) -> "PosedPhotos":
        """Their cameras are relative to `origin`, and the result's are not."""
        whole = [as_thumbnail(view) for view in views]
        return PosedPhotos(
            views[0].path.parent,
            [view.name for view in views],
            [thumbnail.lens for thumbnail in whole],
            np.array([view.camera.relative_to(-origin).world_to_camera for view in views]),
            cache(lambda i: shrink(views[i].pixels, whole[i].lens, views[i].mask)),
        )

    def __len__(self) -> int:
        return len(self.names)

    @property
    def positions(self) -> np.ndarray:
        return -np.einsum("nji,nj->ni", self.poses[:, :3, :3], self.poses[:, :3, 3])

    def cameras(self) -> list[Camera]:
        """Without their distortion."""
        pairs = zip(self.lenses, self.poses, strict=True)
        return [replace(plain_camera(lens), world_to_camera=pose) for lens, pose in pairs]

    def sample(self) -> list[tuple[Thumbnail, np.ndarray]]:
        """A few photos from all through the capture, each with its pose."""
        chosen = ((self.thumbnails(i), self.poses[i]) for i in evenly(len(self), SAMPLED_PHOTOS))
        return [(thumbnail, pose) for thumbnail, pose in chosen if thumbnail]

    def see(self, points: Points) -> bool:
        """Whether more than a stray few of them are in view of some camera."""
        seen = np.zeros(len(points), bool)
        for index in evenly(len(self), _SIGHT_PHOTOS):
            seen[project(self.lenses[index], self.poses[index], points.positions)[0]] = True
        return bool(seen.sum() > _BARELY_SEEN * len(points))

    def turns_from(self, index: int) -> np.ndarray:
        """How far each camera is turned from this one: the chord, which is 2 at half a turn."""
        rotations = self.poses[:, :3, :3]
        return np.linalg.norm(rotations - rotations[index], axis=(1, 2)) / np.sqrt(2)
