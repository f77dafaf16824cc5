"""A few cameras that stand for many."""

from collections.abc import Sequence

import numpy as np

from ..camera import Camera


def most_unlike(cameras: Sequence[Camera], count: int, reach: float) -> list[int]:
    """The indices of at most `count`. Each next one is the least like those before it, in its
    place and its aim. A move by `reach` counts as much as a turn by a radian."""
    poses = np.array([[*camera.position / reach, *camera.rotation[2]] for camera in cameras])
    chosen, gaps = [0], np.full(len(cameras), np.inf)
    while len(chosen) < min(count, len(cameras)):
        gaps = np.minimum(gaps, np.linalg.norm(poses - poses[chosen[-1]], axis=1))
        gaps[chosen[-1]] = -1
        chosen.append(int(gaps.argmax()))
    return chosen
