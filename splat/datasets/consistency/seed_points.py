"""Testing whether the seed points lie where the cameras see the scene, and repairing them."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from ...errors import InputError
from ...notes import Note
from ..reconstruction import NO_POINTS, Points
from .colors import CLEARLY_BETTER, FAINT, STANDS_OUT, agreement, sample_of, turned
from .matching import Pair, errors_of, shape_points, triangulated
from .poses import AXIS_CHANGES, DOUBTFUL, MISREAD_REMEDY, describe_change
from .thumbnails import PosedPhotos

FEW_POINTS = 100  # so few do little, wherever they are
# The gap from the matches to the seed points is 0.01 on real captures, 0.05 with only 200 points,
# and up to 0.1 with poses a degree off.
_ON_SURFACE, _OFF_SURFACE, _FAR_OFF, _ELSEWHERE = 0.04, 0.055, 0.11, 0.4
_PRECISE = 0.4  # tolerances, for the median match that fits; noisy poses give a half


def color_scores(photos: PosedPhotos, sample: Points) -> np.ndarray:
    """Returns the colour agreement under each of `AXIS_CHANGES`. The first is the identity."""
    posed = photos.sample()
    return np.array([agreement(turned(sample, change), posed) for change in AXIS_CHANGES])


def best_change(scores: np.ndarray) -> int:
    """Returns the index of a clearly better change of axes, or else 0."""
    return int(scores.argmax()) if scores.max() >= CLEARLY_BETTER * scores[0] else 0


def changed(points: Points, change: int, notes: list[str]) -> Points:
    """Applies the change of axes with this index, and notes it."""
    if not change:
        return points
    fact = (
        f"The seed points{_in_file(points)} are in other axes than the cameras, so they are turned"
        f" to fit: {describe_change(AXIS_CHANGES[change])}."
    )
    notes.append(Note(fact, MISREAD_REMEDY))
    return turned(points, AXIS_CHANGES[change])


def checked_by_matches(
    photos: PosedPhotos,
    pairs: Sequence[Pair],
    points: Points,
    scores: np.ndarray | None,
    notes: list[str],
) -> Points:
    """Tests points whose colours were inconclusive against triangulated matches. Returns them
    unchanged, rotated or dropped. `scores` are their `color_scores`, if they have true colours."""
    if len(points) < FEW_POINTS:
        return points
    if scores is not None:
        stands_out = scores.max() >= max(STANDS_OUT, CLEARLY_BETTER * _second(scores))
        if stands_out and (scores[0] < FAINT or scores.argmax() == 0):
            return changed(points, int(scores.argmax()), notes)
    errors = errors_of(pairs, photos.poses)
    cameras_fit = len(errors) > 0 and np.mean(errors < 1) >= DOUBTFUL
    gaps = _gaps(photos, pairs, points) if cameras_fit else None
    if gaps is not None:
        if gaps.min() < min(_ON_SURFACE, -_second(-gaps) / CLEARLY_BETTER):
            return changed(points, int(gaps.argmin()), notes)
        limit = _OFF_SURFACE if scores is not None and scores[0] < FAINT else _FAR_OFF
        if gaps[0] < (limit if np.median(errors[errors < 1]) < _PRECISE else _ELSEWHERE):
            return points
    elif photos.see(sample_of(points)):
        return points
    elif not cameras_fit:
        raise InputError(
            photos.source,
            f"its cameras look away from the seed points{_in_file(points)}, and its photos have too"
            " little in common to tell which of the two is wrong.",
            "Export both again from one solve. If the cameras are right, remove the points.",
        )
    fact = (
        f"The seed points{_in_file(points)} are not where the cameras see the scene, so they are"
        " left out."
    )
    notes.append(Note(fact, "For a better start, export the points with the poses."))
    return NO_POINTS


def _second(scores: np.ndarray) -> float:
    return float(np.sort(scores)[-2])


def _gaps(photos: PosedPhotos, pairs: Sequence[Pair], points: Points) -> np.ndarray | None:
    """Returns the gap to the triangulated surface under each of `AXIS_CHANGES`, or None if too few
    matches have enough parallax."""
    if not (surface := triangulated(pairs, photos.poses)):
        return None
    tree = KDTree(sample_of(points, shape_points(len(photos))).positions)
    return np.array([surface.gap(tree, change) for change in AXIS_CHANGES])


def _in_file(points: Points) -> str:
    return f" in {points.source.name}" if points.source else ""
