"""Points known to lie on the scene's surfaces, to test other points by where they are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from .epipolar import Pair
from .thumbnails import evenly

SHAPE_POINTS = 50_000  # of the other points
_FEWEST, _MOST = 60, 300
_NEAR = 0.06  # a gap; a capture's own scene has 0.01, and up to this under poses a degree off
_LEAST_SHIFT = 0.03  # of the distance from the cameras
_SLACK = 1.05  # a shift along a floor changes little, either way


@dataclass(frozen=True, eq=False)
class Surface:
    places: np.ndarray  # [S, 3]
    distances: np.ndarray  # [S], from a camera

    def gap(self, tree: KDTree, change: np.ndarray | None = None) -> float:
        """The median distance to the tree's nearest point, as a share of that from the camera.
        `change` [3, 3] turns the tree's points first."""
        places = self.places if change is None else self.places @ change
        reach = float(self.distances.max())  # a search from far outside visits every point
        return float(np.median(tree.query(places, distance_upper_bound=reach)[0] / self.distances))

    def is_met_by(self, tree: KDTree) -> bool:
        """Whether the tree's points are near, and no nearer if they are shifted along any axis."""
        if (gap := self.gap(tree)) >= _NEAR:
            return False
        step = max(_LEAST_SHIFT, gap) * float(np.median(self.distances))
        shifts = step * np.vstack([np.eye(3), -np.eye(3)])
        shifted = (replace(self, places=self.places + shift).gap(tree) for shift in shifts)
        return gap < _SLACK * min(shifted)


def surface_of(places: np.ndarray, distances: np.ndarray) -> Surface | None:
    """None if they are too few to tell anything."""
    chosen = evenly(len(places), _MOST)
    distances = np.maximum(distances[chosen], 1e-300)
    return Surface(places[chosen], distances) if len(chosen) >= _FEWEST else None


def triangulated(pairs: Sequence[Pair], poses: np.ndarray) -> Surface | None:
    found = [pair.triangulated(poses) for pair in pairs]
    return surface_of(*map(np.concatenate, zip(*found, strict=True))) if found else None
