"""Taking a survey's place on the Earth out of a scene, and leaving its picture as it is."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...codec.interchange.arrays import OPAQUE_LOGIT
from ...splat.camera import Camera
from ...splat.gaussians import Gaussians, Vector
from ...splat.rendering.framing import Framing
from ...splat.rendering.subject import reach, sample_of
from ...splat.scene import Scene
from ...splat.transform import transformed

# A solver puts zero amid the scene. Positions are a map's if zero is many of the scene's radii
# away, or merely outside it and as far as only a map's numbers go.
REMOTE_RADII, OUTSIDE_RADII, MAP_SIZED = 20, 2, 1e4
AT_ZERO = 1e-3  # of the distance to it: room for what an earlier compression did
EARTH_RADII = 6.35e6, 6.39e6  # metres, from the poles to above the highest summit
UPRIGHT = math.cos(math.radians(5))  # up along z is a map projection's, whatever the distance


@dataclass(frozen=True, eq=False)
class Location:
    """What tells where a scene is."""

    origin: Vector
    shift: np.ndarray  # [3]: where the positions themselves lie, or zero
    # [3, 3], to east, north and up, for coordinates about the Earth's centre. In those, the way
    # that the ground faces is a latitude and a longitude.
    turn: np.ndarray | None

    @staticmethod
    def of(scene: Scene, framing: Framing) -> "Location":
        points = sample_of(scene).points
        middle = np.median(points, axis=0) if len(points) else np.zeros(3)
        radius, distance = reach(points, middle) or framing.radius, np.linalg.norm(middle)
        is_remote = distance > min(REMOTE_RADII * radius, max(OUTSIDE_RADII * radius, MAP_SIZED))
        shift = middle.round(-math.floor(math.log10(radius))) if is_remote else np.zeros(3)
        place = middle + scene.origin
        on_globe = EARTH_RADII[0] < np.linalg.norm(place) < EARTH_RADII[1]
        turn = _local_axes(place) if on_globe and abs(framing.up[2]) < UPRIGHT else None
        return Location(scene.origin, shift, turn)

    @property
    def is_in_positions(self) -> bool:
        """If not, it is enough to leave out the origin."""
        return bool(self.shift.any()) or self.turn is not None

    @property
    def is_known(self) -> bool:
        return any(self.origin) or self.is_in_positions

    def removed_from(self, scene: Gaussians) -> Gaussians:
        x, y, z = (self.origin + self.shift).tolist()
        scene = replace(_without_unplaced(scene.moved_to((x, y, z))), origin=(0.0, 0.0, 0.0))
        return scene if self.turn is None else transformed(scene, self.turn)

    def camera(self, camera: Camera) -> Camera:
        pose = camera.relative_to(self.shift).world_to_camera
        return replace(camera, world_to_camera=pose @ self._motion().T)

    def framing(self, framing: Framing) -> Framing:
        if not self.is_in_positions:
            return framing
        turn = self._motion()[:3, :3]
        centre, home = turn @ (framing.centre - self.shift), self.camera(framing.home)
        return replace(framing, centre=centre, up=turn @ framing.up, home=home)

    def _motion(self) -> np.ndarray:
        motion = np.eye(4)
        if self.turn is not None:
            motion[:3, :3] = self.turn
        return motion


def _without_unplaced(scene: Gaussians) -> Gaussians:
    """Some tools leave dead Gaussians at a map's zero, from where they would point to the scene.
    They are hidden and not removed, since a video's rows must stay in step."""
    if (distance := math.hypot(*scene.origin)) < MAP_SIZED:
        return scene
    unplaced = (scene.means + scene.means.new_tensor(scene.origin)).norm(dim=1) < AT_ZERO * distance
    if not unplaced.any():
        return scene
    means = scene.means.masked_fill(unplaced[:, None], 0)
    logits = scene.logit_opacities.masked_fill(unplaced, -OPAQUE_LOGIT)
    return replace(scene, means=means, logit_opacities=logits)


def _local_axes(place: np.ndarray) -> np.ndarray:
    up = place / np.linalg.norm(place)
    longitude = math.atan2(up[1], up[0])
    east = np.array([-math.sin(longitude), math.cos(longitude), 0.0])
    return np.array([east, np.cross(up, east), up])
