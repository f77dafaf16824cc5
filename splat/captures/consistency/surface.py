"""Points known to lie on the scene's surfaces, to test other points by where they are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from .epipolar import Pair
from .thumbnails import evenly

SHAPE_POINTS = 50_000  # of the other points
_FEWEST, _MOST = 60, 300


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


def surface_of(places: np.ndarray, distances: np.ndarray) -> Surface | None:
    """None if they are too few to tell anything."""
    chosen = evenly(len(places), _MOST)
    distances = np.maximum(distances[chosen], 1e-300)
    return Surface(places[chosen], distances) if len(chosen) >= _FEWEST else None


def triangulated(pairs: Sequence[Pair], poses: np.ndarray) -> Surface | None:
    found = [pair.triangulated(poses) for pair in pairs]
    return surface_of(*map(np.concatenate, zip(*found, strict=True))) if found else None
