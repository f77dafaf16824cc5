"""How far matches between photos lie from where their cameras say that they must."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .matching import Features, find_features, match
from .thumbnails import SAMPLED_PHOTOS, Thumbnails

MIN_MATCHES = 8  # in a pair
_TOLERANCE = 0.015  # of a photo's side: about the degree that pose refinement mends
_LEAST_TOLERANCE = 1.5  # pixels, as corners are found to the nearest one
_MOST_TOLERANCE = 0.04  # radians, for the widest lenses
_CLEAR_PARALLAX = 5  # tolerances


@dataclass(frozen=True, eq=False)
class Pair:
    """Two photos, and the rays in each camera's frame to what both show."""

    first: int
    second: int
    first_rays: np.ndarray  # [M, 3]
    second_rays: np.ndarray
    tolerance: float  # radians

    def errors(self, poses: np.ndarray) -> np.ndarray:
        """Of each match, in tolerances: its distance from the stretch of the epipolar line that is
        in front of both cameras. `poses` [N, 4, 4] are world to camera."""
        first, second = poses[self.first], poses[self.second]
        turn = second[:3, :3] @ first[:3, :3].T
        epipole = second[:3, 3] - turn @ first[:3, 3]
        far, seen = self.first_rays @ turn.T, self.second_rays
        # As a point comes nearer, the second camera sees it move from `far` towards the epipole.
        towards = epipole - far * (far @ epipole)[:, None]
        length = np.linalg.norm(towards, axis=1)
        towards /= length[:, None] + 1e-300
        ahead, along = (seen * far).sum(axis=1), (seen * towards).sum(axis=1)
        on_stretch = (along > 0) & (np.arctan2(along, ahead) < np.arctan2(length, far @ epipole))
        across = np.sqrt(np.maximum(1 - ahead**2 - along**2, 0))
        return np.where(on_stretch, across, np.linalg.norm(seen - far, axis=1)) / self.tolerance

    def triangulated(self, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points [T, 3] of the matches that fit and have a clear depth, and their distances."""
        first, second = (np.linalg.inv(poses[index]) for index in (self.first, self.second))
        own, other = self.first_rays @ first[:3, :3].T, self.second_rays @ second[:3, :3].T
        normals = np.cross(own, other)
        parallax = np.linalg.norm(normals, axis=1)
        clear = (self.errors(poses) < 1) & (parallax > _CLEAR_PARALLAX * self.tolerance)
        baseline = second[:3, 3] - first[:3, 3]
        distances = (np.cross(baseline, other) * normals).sum(axis=1)[clear] / parallax[clear] ** 2
        return first[:3, 3] + own[clear] * distances[:, None], np.abs(distances)

    def least_distances(self, poses: np.ndarray) -> np.ndarray:
        """Roughly, of the matches that fit. Those with too little parallax may be further."""
        first, second = (np.linalg.inv(poses[index]) for index in (self.first, self.second))
        own, other = self.first_rays @ first[:3, :3].T, self.second_rays @ second[:3, :3].T
        parallax = np.maximum(np.linalg.norm(own - other, axis=1), self.tolerance)
        across = np.linalg.norm(np.cross(second[:3, 3] - first[:3, 3], other), axis=1)
        return (across / parallax)[self.errors(poses) < 1]


def errors_of(pairs: Iterable[Pair], poses: np.ndarray) -> np.ndarray:
    return np.concatenate([np.empty(0), *(pair.errors(poses) for pair in pairs)])


def inlier_share(pairs: Iterable[Pair], poses: np.ndarray) -> float:
    errors = errors_of(pairs, poses)
    return np.count_nonzero(errors < 1) / max(len(errors), 1)


class Matcher:
    def __init__(self, thumbnails: Thumbnails) -> None:
        @lru_cache(SAMPLED_PHOTOS)
        def features(index: int) -> Features | None:
            thumbnail = thumbnails(index)
            return thumbnail and find_features(thumbnail)

        self._features = features

    def pairs(self, candidates: Iterable[tuple[int, int]]) -> list[Pair]:
        """Those that show the same thing."""
        pairs = []
        for first, second in candidates:
            own, other = self._features(first), self._features(second)
            if own and other:
                rays, lens = match(own, other), other.lens
                if len(rays[0]) >= MIN_MATCHES:
                    pixels = max(_TOLERANCE * max(lens.width, lens.height), _LEAST_TOLERANCE)
                    pairs.append(Pair(first, second, *rays, min(pixels / lens.fx, _MOST_TOLERANCE)))
        return pairs
