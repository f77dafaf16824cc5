"""The scenes that are timed, and their cameras."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....splat import Camera, Gaussians
from ..generated_scene import generated_scene, orbit

Size = tuple[int, int]


@dataclass(frozen=True)
class Plan:
    counts: tuple[int, ...] = (100_000, 1_000_000, 6_000_000)  # detailed tables use the middle
    sizes: tuple[Size, ...] = ((1920, 1080), (3840, 2160))
    cameras: int = 8
    rounds: int = 9  # over all the cameras; the median counts
    video: tuple[int, int] = 300_000, 31  # Gaussians, and frames


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    scene: Gaussians
    cameras: list[Camera]

    @staticmethod
    def generated(count: int, plan: Plan) -> "Subject":
        return Subject("generated", generated_scene(count), orbit(plan.cameras, *plan.sizes[0]))

    @staticmethod
    def trained(scene: Gaussians, cameras: Sequence[Camera], plan: Plan) -> "Subject":
        """A trained scene is seen from cameras spread over its capture, at the first one's size."""
        chosen = [cameras[i * len(cameras) // plan.cameras] for i in range(plan.cameras)]
        return Subject("trained", scene, chosen).resized((chosen[0].width, chosen[0].height))

    @property
    def size(self) -> Size:
        return self.cameras[0].width, self.cameras[0].height

    @property
    def label(self) -> dict[str, object]:
        """Returns the first columns of its rows."""
        size = "{}x{}".format(*self.size)
        return {"scene": self.name, "Gaussians": len(self.scene), "size": size}

    def resized(self, size: Size) -> "Subject":
        return replace(self, cameras=[camera.resized(*size) for camera in self.cameras])

    def from_afar(self, times: float) -> "Subject":
        """Each camera backs away, to that many times its distance from the scene's middle."""
        middle, cameras = self.scene.means.median(0).values.numpy(), []
        for camera in self.cameras:
            pose = camera.world_to_camera.copy()
            pose[2, 3] += (times - 1) * np.linalg.norm(camera.position - middle)
            cameras.append(replace(camera, world_to_camera=pose))
        return replace(self, cameras=cameras)
