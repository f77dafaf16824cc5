"""The cameras that a scene is measured from."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from ..camera import Camera
from ..rendering.framing import Framing, field_of_view, look_at, most_diverse, orbit
from ..rendering.subject import sample_of, subject_of
from ..scene import Scene

GENERATED_VIEWS, GENERATED_SIZE = 96, (1280, 960)  # the memory budget shrinks them
LOWEST_RISE = -0.6  # the sine of the lowest generated camera's elevation
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def spread_out(cameras: Sequence[Camera], count: int, radius: float) -> list[Camera]:
    """At most `count`, each as unlike the earlier ones as can be, in place and in aim."""
    if len(cameras) <= count:
        return list(cameras)
    return [cameras[index] for index in sorted(most_diverse(cameras, count, radius))]


def generated_cameras(scene: Scene, framing: Framing) -> list[Camera]:
    """A spiral over the subject, as far off as the first view.

    None is below the subject. From there it would see the back of the ground, and undo it.
    """
    centre, up = framing.centre, framing.up
    offset = orbit(framing, 1)[0].position - centre
    distance, level = float(np.linalg.norm(offset)), offset - up * (offset @ up)
    heights = (subject_of(sample_of(scene)) - centre) @ up
    floor = float(np.quantile(heights, 0.02)) / distance if len(heights) else 0.0
    lowest = min(max(floor + 0.1, LOWEST_RISE), 0.3)
    steps = np.arange(GENERATED_VIEWS)
    rises = (lowest + (1 - lowest) * (steps + 0.5) / GENERATED_VIEWS)[:, None]
    around = Rotation.from_rotvec(np.outer(steps * _GOLDEN_ANGLE, up)).apply(level)
    directions = rises * up + np.sqrt(1 - rises**2) * around / np.linalg.norm(level)
    lens = field_of_view(framing.home), *GENERATED_SIZE
    return [look_at(centre + distance * direction, centre, up, *lens) for direction in directions]
