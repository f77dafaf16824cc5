"""Points known to lie on the scene's surfaces, to test other points by where they are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from .epipolar import Pair
from .thumbnails import evenly

_SHAPE_POINTS, _POINTS_A_PHOTO = (
    50_000,
    200,
)  # of the other points: at least, and in a large capture
_FEWEST, _MOST_TRIANGULATED = 60, 300  # places
_NEAR = 0.06  # a gap; a capture's own scene has 0.01, and up to this under poses a degree off
_LEAST_SHIFT = 0.03  # of the distance from the cameras
_SLACK = 1.05  # a shift along a floor changes little, either way
_BY_CHANCE = 4  # standard deviations, of the number of places that such a shift brings nearer


@dataclass(frozen=True, eq=False)
class Surface:
    places: np.ndarray  # [S, 3]
    distances: np.ndarray  # [S], from a camera

    def gap(self, tree: KDTree, change: np.ndarray | None = None) -> float:
        """The median distance to the tree's nearest point, as a share of that from the camera.
        `change` [3, 3] turns the tree's points first."""
        places = self.places if change is None else self.places @ change
        return float(np.median(self._gaps(tree, places)))

    def is_met_by(self, tree: KDTree) -> bool:
        """Whether the tree's points are near, and no nearer if they are shifted along any axis."""
        gaps = self._gaps(tree, self.places)
        if (gap := float(np.median(gaps))) >= _NEAR:
            return False
        step = max(_LEAST_SHIFT, gap) * float(np.median(self.distances))
        most = (len(gaps) + _BY_CHANCE * np.sqrt(len(gaps))) / 2
        for shift in step * np.vstack([np.eye(3), -np.eye(3)]):
            shifted = self._gaps(tree, self.places + shift)
            if _SLACK * np.median(shifted) <= gap and np.count_nonzero(shifted < gaps) > most:
                return False
        return True

    def _gaps(self, tree: KDTree, places: np.ndarray) -> np.ndarray:
        reach = float(self.distances.max())  # a search from far outside visits every point
        return tree.query(places, distance_upper_bound=reach)[0] / self.distances


def shape_points(photo_count: int) -> int:
    """How many points stand for a shape. A fixed number would be too sparse over a large one."""
    return max(_SHAPE_POINTS, _POINTS_A_PHOTO * photo_count)


def surface_of(places: np.ndarray, distances: np.ndarray) -> Surface | None:
    """None if they are too few to tell anything."""
    return Surface(places, np.maximum(distances, 1e-300)) if len(places) >= _FEWEST else None


def triangulated(pairs: Sequence[Pair], poses: np.ndarray) -> Surface | None:
    if not (found := [pair.triangulated(poses) for pair in pairs]):
        return None
    places, distances = map(np.concatenate, zip(*found, strict=True))
    chosen = evenly(len(places), _MOST_TRIANGULATED)
    return surface_of(places[chosen], distances[chosen])
