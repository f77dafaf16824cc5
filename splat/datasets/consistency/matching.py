"""Matching features between photos, and measuring the matches against the cameras.

Matching ignores the poses. The epipolar error of the matches then tests the poses, and triangulated
matches give a surface to test other points against.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.spatial import KDTree

from ..lenses.models import Lens
from .thumbnails import SAMPLED_PHOTOS, SIDE, PosedPhotos, Thumbnail, evenly

CORNERS = 400
_WEAKEST = 2.0  # of a corner: its structure tensor's smaller eigenvalue, in grey levels squared
_PATCH = np.mgrid[-3:4, -3:4].reshape(2, -1).T  # in steps that follow the thumbnail's size
_ALIKE = 0.7  # the least correlation of two patches
_NEIGHBOURS, _SUPPORT = 8, 4  # of a true match's 8 neighbours, 4 stay so in the other photo
_STILL = 1.5  # pixels; what moves less is a watermark, a mask's edge or a fixed backdrop
MIN_MATCHES = 8  # in a pair
_TOLERANCE = 0.015  # of a photo's side: about the degree that pose refinement corrects
_LEAST_TOLERANCE = 1.5  # pixels, as corners are found to the nearest one
_MOST_TOLERANCE = 0.04  # radians, for the widest lenses
_CLEAR_PARALLAX = 5  # tolerances
# A shape is sampled with at least this many points, and with this many for each photo.
_SHAPE_POINTS, _POINTS_A_PHOTO = 50_000, 200
_FEWEST, _MOST_TRIANGULATED = 60, 300  # places
_NEAR = 0.06  # see `gap`; a capture's own scene has 0.01, or up to this with poses a degree off
_LEAST_SHIFT = 0.03  # of the distance from the cameras
_SLACK = 1.05  # a shift along a floor changes little, either way
_BY_CHANCE = 4  # standard deviations, of the number of places that such a shift brings nearer


@dataclass(frozen=True, eq=False)
class Features:
    lens: Lens  # the thumbnail's
    pixels: np.ndarray  # [F, 2]
    rays: np.ndarray  # [F, 3], of unit length, in the camera's frame
    descriptors: np.ndarray  # [F, D], of unit length


def find_features(thumbnail: Thumbnail) -> Features:
    """Finds Shi-Tomasi corners, and describes each by the colours around it."""
    from scipy.ndimage import gaussian_filter, maximum_filter  # most captures need no matching

    step = 2 if max(thumbnail.pixels.shape) > SIDE / 2 else 1
    image = gaussian_filter(thumbnail.pixels.astype(np.float32), (step / 2, step / 2, 0))
    border = step * _PATCH.max()
    strength = np.zeros(image.shape[:2], np.float32)
    if min(strength.shape) > 2 * border:
        down, across = np.gradient(image.mean(axis=2))
        a, b, c = (gaussian_filter(m, 0.75 * step) for m in (across**2, across * down, down**2))
        inner = slice(border, -border), slice(border, -border)
        strength[inner] = ((a + c) / 2 - np.hypot((a - c) / 2, b))[inner]
    is_peak = (strength == maximum_filter(strength, 2 * step + 1)) & (strength > _WEAKEST)
    if thumbnail.mask is not None:  # what is masked may have moved, like a turntable's room
        is_peak &= thumbnail.mask
    peaks = np.argwhere(is_peak)[np.argsort(-strength[is_peak], kind="stable")[:CORNERS]]
    pixels = peaks[:, ::-1] + 0.5
    rays = thumbnail.rays(pixels)
    known = np.isfinite(rays[:, 2])
    y, x = (peaks[known, None] + step * _PATCH).transpose(2, 0, 1)
    patches = image[y, x].reshape(len(y), 3 * len(_PATCH))
    patches -= patches.mean(axis=1, keepdims=True)
    patches /= np.linalg.norm(patches, axis=1, keepdims=True) + 1e-6
    return Features(thumbnail.lens, pixels[known], rays[known], patches)


def match(first: Features, second: Features) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rays [M, 3], in each photo, of corners that are mutual nearest neighbours and
    that move as the corners around them do."""
    none = np.empty((0, 3)), np.empty((0, 3))
    if not (len(first.pixels) and len(second.pixels)):
        return none
    similarity = first.descriptors @ second.descriptors.T
    best = similarity.argmax(axis=1)
    mutual = similarity.argmax(axis=0)[best] == np.arange(len(best))
    moved = np.linalg.norm(first.pixels - second.pixels[best], axis=1) > _STILL
    own = np.flatnonzero(mutual & moved & (similarity.max(axis=1) > _ALIKE))
    if len(own) <= 2 * _NEIGHBOURS:  # among so few, any two are neighbours by chance
        return none
    here, there = (
        np.asarray(KDTree(pixels).query(pixels, k=1 + _NEIGHBOURS)[1])[:, 1:]
        for pixels in (first.pixels[own], second.pixels[best[own]])
    )
    own = own[(here[:, :, None] == there[:, None]).sum(axis=(1, 2)) >= _SUPPORT]
    return first.rays[own], second.rays[best[own]]


@dataclass(frozen=True, eq=False)
class Pair:
    """Two photos, and the rays of their matches in each camera's frame."""

    first: int
    second: int
    first_rays: np.ndarray  # [M, 3]
    second_rays: np.ndarray
    tolerance: float  # radians

    def errors(self, poses: np.ndarray) -> np.ndarray:
        """Returns each match's distance, in units of `tolerance`, from the part of the epipolar
        line that lies in front of both cameras. `poses` [N, 4, 4] are world to camera."""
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
        """Returns the points [T, 3] of the inlier matches that have enough parallax, and their
        distances from the first camera."""
        first, second = (np.linalg.inv(poses[index]) for index in (self.first, self.second))
        own, other = self.first_rays @ first[:3, :3].T, self.second_rays @ second[:3, :3].T
        normals = np.cross(own, other)
        parallax = np.linalg.norm(normals, axis=1)
        clear = (self.errors(poses) < 1) & (parallax > _CLEAR_PARALLAX * self.tolerance)
        baseline = second[:3, 3] - first[:3, 3]
        distances = (np.cross(baseline, other) * normals).sum(axis=1)[clear] / parallax[clear] ** 2
        return first[:3, 3] + own[clear] * distances[:, None], np.abs(distances)

    def least_distances(self, poses: np.ndarray) -> np.ndarray:
        """Returns a rough lower bound on the distance of each inlier match. Those with too little
        parallax may be further away."""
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


def matched_pairs(photos: PosedPhotos, candidates: Iterable[tuple[int, int]]) -> list[Pair]:
    """Returns the candidate pairs that have enough matches."""
    features = lru_cache(SAMPLED_PHOTOS)(lambda i: (t := photos.thumbnails(i)) and find_features(t))
    pairs = []
    for first, second in candidates:
        if (own := features(first)) and (other := features(second)):
            rays, lens = match(own, other), other.lens
            if len(rays[0]) >= MIN_MATCHES:
                pixels = max(_TOLERANCE * max(lens.width, lens.height), _LEAST_TOLERANCE)
                pairs.append(Pair(first, second, *rays, min(pixels / lens.fx, _MOST_TOLERANCE)))
    return pairs


@dataclass(frozen=True, eq=False)
class Surface:
    """Points that are known to lie on the scene's surfaces."""

    places: np.ndarray  # [S, 3]
    distances: np.ndarray  # [S], from a camera

    def gap(self, tree: KDTree, change: np.ndarray | None = None) -> float:
        """Returns the median distance to the tree's nearest point, as a fraction of the distance
        from the camera. `change` [3, 3] rotates the tree's points first."""
        places = self.places if change is None else self.places @ change
        return float(np.median(self._gaps(tree, places)))

    def is_met_by(self, tree: KDTree) -> bool:
        """Returns whether the tree's points are near, and no nearer if shifted along any axis."""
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
    """Returns how many points represent a shape. A large scene needs more."""
    return max(_SHAPE_POINTS, _POINTS_A_PHOTO * photo_count)


def surface_of(places: np.ndarray, distances: np.ndarray) -> Surface | None:
    """Returns a surface, or None if the points are too few to tell anything."""
    return Surface(places, np.maximum(distances, 1e-300)) if len(places) >= _FEWEST else None


def triangulated(pairs: Sequence[Pair], poses: np.ndarray) -> Surface | None:
    if not (found := [pair.triangulated(poses) for pair in pairs]):
        return None
    places, distances = map(np.concatenate, zip(*found, strict=True))
    chosen = evenly(len(places), _MOST_TRIANGULATED)
    return surface_of(places[chosen], distances[chosen])
