"""Colour agreement: the correlation between points' colours and the pixels that they project to."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from ..reconstruction import Points
from .thumbnails import Thumbnail, project

# Thresholds on agreement. Real captures reach 0.45 to 0.75, or half that with poses a degree off.
CONVINCING = 0.35
_BEYOND_DOUBT = 0.45  # seen from one side, a wrong turn of a round table has scored 0.36
FAINT = 0.15  # wrong poses and misplaced points seldom reach this
STANDS_OUT = 0.2  # not chance, provided that no alternative comes close
CLEARLY_BETTER = 1.4  # a ratio; a round table keeps two thirds of its score when rotated
MAX_POINTS = 3000
_MAX_PROJECTED = 2_000_000  # to find those in view
MIN_SEEN = 20  # points in a photo; fewer correlate by chance
_MIN_SEEN_IN_ALL = 150  # on fewer, one of a hundred wrong readings convinces by chance
_CELLS = 24  # depth-test cells along a photo's side
_HIDDEN = 1.2  # a point this many times as far as its cell's nearest is occluded
_PATCHES = 6  # patches along a photo's side, whose mean colours are subtracted


def sample_of(points: Points, count: int = MAX_POINTS) -> Points:
    """Returns a random sample of the points, which is the same on every run."""
    if len(points) <= count:
        return points
    chosen = np.random.default_rng(0).choice(len(points), count, replace=False)
    return Points(points.positions[chosen], points.colors[chosen])


def turned(points: Points, turn: np.ndarray) -> Points:
    return replace(points, positions=points.positions @ turn.T)


def has_true_colors(points: Points) -> bool:
    """Returns whether neighbouring points have similar colours, as on real surfaces. Grey or random
    colours prove nothing."""
    if len(points) < MIN_SEEN:
        return False
    nearest = np.asarray(KDTree(points.positions).query(points.positions, k=2)[1])[:, 1]
    by_chance = max(0.1, 4 / np.sqrt(len(points)))
    return color_correlation(points.colors, points.colors[nearest]) > by_chance


def color_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Returns the correlation of two lists of colours [N, 3]."""
    return _correlation(first - first.mean(axis=0), second - second.mean(axis=0))


def photo_agreement(points: Points, thumbnail: Thumbnail, pose: np.ndarray) -> float:
    """Returns the correlation of the points' colours with their pixels', or 0 if few are seen."""
    return _compared(points, thumbnail, pose)[0]


def _compared(points: Points, thumbnail: Thumbnail, pose: np.ndarray) -> tuple[float, int]:
    """Returns `photo_agreement`, and the number of points that it rests on."""
    seen, pixels = project(thumbnail.lens, pose, points.positions)
    if len(seen) < MIN_SEEN:
        return 0.0, 0
    side = max(thumbnail.pixels.shape[:2])
    distances = np.linalg.norm(points.positions[seen] @ pose[:3, :3].T + pose[:3, 3], axis=1)
    cells = (pixels * (_CELLS / side)).astype(int) @ (1, _CELLS)
    nearest = np.full(_CELLS**2, np.inf)
    np.minimum.at(nearest, cells, distances)
    front = distances <= _HIDDEN * nearest[cells]
    seen, pixels = seen[front], pixels[front]
    x, y = pixels.astype(int).T
    # Bright above and dark below would agree under many a wrong pose, so only detail counts.
    patches = (pixels * (_PATCHES / side)).astype(int) @ (1, _PATCHES)
    both = np.hstack([points.colors[seen], thumbnail.pixels[y, x]]).astype(np.float64)
    counts = np.bincount(patches)
    sums = np.column_stack([np.bincount(patches, channel) for channel in both.T])
    both -= sums[patches] / counts[patches, None]
    if (count := len(both) - int(np.count_nonzero(counts))) < MIN_SEEN:
        return 0.0, 0
    return _correlation(both[:, :3], both[:, 3:]), count


def agreement(points: Points, photos: Iterable[tuple[Thumbnail, np.ndarray]]) -> float:
    """Returns the mean agreement of the better half of the photos, since some see few points."""
    found = sorted(_compared(points, *photo) for photo in photos)
    better = found[len(found) // 2 :]
    if sum(count for _, count in better) < _MIN_SEEN_IN_ALL:
        return 0.0
    return float(np.mean([score for score, _ in better]))


def overrules(other: float, given: float) -> bool:
    """Returns whether an alternative's agreement is high enough to replace the given reading."""
    return other >= max(CONVINCING if given < FAINT else _BEYOND_DOUBT, CLEARLY_BETTER * given)


def agreement_in_view(points: Points, photos: Sequence[tuple[Thumbnail, np.ndarray]]) -> float:
    """Returns the agreement of a sample of only those points that the photos see. In a large scene,
    each photo sees little of a uniform sample."""
    points = sample_of(points, _MAX_PROJECTED)
    seen = np.zeros(len(points), bool)
    for thumbnail, pose in photos:
        seen[project(thumbnail.lens, pose, points.positions)[0]] = True
    return agreement(sample_of(Points(points.positions[seen], points.colors[seen])), photos)


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Returns the correlation of two arrays whose means are zero."""
    return float((a * b).sum() / (np.sqrt((a * a).sum() * (b * b).sum()) + 1e-9))
