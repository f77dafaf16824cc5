"""Reconciling a capture's poses, focal lengths and seed points with its photos.

Seed points that project onto pixels of their own colour confirm everything, and are quick to test.
Failing that, features are matched between photos, which tests the cameras alone.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from ...errors import InputError
from ...notes import Note
from ..reconstruction import NO_POINTS, Points
from .colors import (
    CLEARLY_BETTER,
    CONVINCING,
    FAINT,
    STANDS_OUT,
    agreement,
    agreement_in_view,
    has_true_colors,
    overrules,
    sample_of,
    turned,
)
from .matching import Pair, errors_of, matched_pairs, shape_points, triangulated
from .poses import (
    AXIS_CHANGES,
    DOUBTFUL,
    MISREAD_REMEDY,
    convention_by_colors,
    convention_by_matches,
    describe_change,
    likely_pairs,
    reread,
)
from .thumbnails import PosedPhotos, Thumbnail

# What the true focal length may be, over the stated one. Those near 1 are left to the other checks.
_FACTORS = [2 ** (step / 16) for step in range(-53, 54) if abs(step) > 1]
_COARSE_FACTORS = 2 ** (np.arange(-32, 33) / 8)  # matches tell them apart less finely
_OCTAVE = 8  # steps of `_COARSE_FACTORS` in a factor of two
_FEWEST_MATCHES = 500
_PRECISE_MEDIAN = 0.18  # tolerances, for the median match; true lenses and poses give 0.1 to 0.14
_GAIN = 1.4  # how much lower the error must be than as stated, and an octave away
FEW_POINTS = 100  # so few do little, wherever they are
# The gap from the matches to the seed points is 0.01 on real captures, 0.05 with only 200 points,
# and up to 0.1 with poses a degree off.
_ON_SURFACE, _OFF_SURFACE, _FAR_OFF, _ELSEWHERE = 0.04, 0.055, 0.11, 0.4
_PRECISE = 0.4  # tolerances, for the median match that fits; noisy poses give a half
_LEAST_PARALLAX = 1e-3  # radians: about a pixel


def reconcile(photos: PosedPhotos, points: Points, notes: list[str]) -> tuple[PosedPhotos, Points]:
    """Returns the photos and points with any clear repair applied, and notes the repair. Raises
    InputError for a fault that has none."""
    if not photos:
        return photos, points  # loading reports why there are none
    sample, posed = sample_of(points), photos.sample()
    scores = color_scores(photos, sample) if posed and has_true_colors(sample) else None
    if scores is not None:
        change = best_change(scores)
        if scores[0] >= CONVINCING and not change:
            return photos, points
        if convention := convention_by_colors(photos, sample, scores.max()):
            return reread(photos, convention, notes), points
        if overrules(scores[change], scores[0]):
            return photos, changed(points, change, notes)
    if agreement_in_view(points, posed) >= CONVINCING:
        return photos, points
    if scores is not None:
        refuse_focal_by_colors(photos, sample, scores.max())
    pairs = matched_pairs(photos, likely_pairs(photos))
    seeds_disagree = scores is not None and scores[0] < STANDS_OUT
    if convention := convention_by_matches(photos, pairs, seeds_disagree, notes):
        photos = reread(photos, convention, notes)
        scores = None if scores is None else color_scores(photos, sample)
    refuse_focal_by_matches(photos, pairs)
    return photos, checked_by_matches(photos, pairs, points, scores, notes)


def refuse_focal_by_colors(photos: PosedPhotos, sample: Points, to_beat: float) -> None:
    """Raises InputError if the seed points land on their own colours only with another focal
    length, as when it is given in other units or for another size of photo."""
    posed = photos.sample()
    scores = [
        agreement(sample, ((_zoomed_thumbnail(t, f), pose) for t, pose in posed)) for f in _FACTORS
    ]
    if overrules(max(scores), to_beat):
        raise _focal_error(photos, _FACTORS[int(np.argmax(scores))])


def refuse_focal_by_matches(photos: PosedPhotos, pairs: Sequence[Pair]) -> None:
    """Raises InputError if the matches are precise only with another focal length."""
    errors = errors_of(pairs, photos.poses)
    if len(errors) < _FEWEST_MATCHES or (given := np.median(errors)) < _PRECISE_MEDIAN:
        return
    seen = ([_zoomed_pair(pair, factor) for pair in pairs] for factor in _COARSE_FACTORS)
    found = np.array([np.median(errors_of(zoomed, photos.poses)) for zoomed in seen])
    best = _OCTAVE + int(found[_OCTAVE:-_OCTAVE].argmin())
    # Noise in the poses shrinks with the focal length, so only a true minimum counts.
    rivals = min(given, found[best - _OCTAVE], found[best + _OCTAVE])
    if found[best] < min(_PRECISE_MEDIAN, rivals / _GAIN):
        raise _focal_error(photos, float(_COARSE_FACTORS[best]))


def _zoomed_thumbnail(thumbnail: Thumbnail, factor: float) -> Thumbnail:
    lens = thumbnail.lens
    return replace(thumbnail, lens=replace(lens, fx=lens.fx * factor, fy=lens.fy * factor))


def _zoomed_pair(pair: Pair, factor: float) -> Pair:
    first, second = (rays * (1, 1, factor) for rays in (pair.first_rays, pair.second_rays))
    first, second = (rays / np.linalg.norm(rays, axis=1, keepdims=True) for rays in (first, second))
    return replace(pair, first_rays=first, second_rays=second, tolerance=pair.tolerance / factor)


def _focal_error(photos: PosedPhotos, factor: float) -> InputError:
    lens = photos.lenses[0]
    return InputError(
        photos.source,
        f"its focal length is wrong: for {photos.names[0]}, {lens.width} pixels wide, it comes to"
        f" {lens.fx:.0f} pixels, but the photos fit only with about {lens.fx * factor:.0f}.",
        "Is it in millimetres, for another size of photo, or from half the angle? Correct it.",
    )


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


def lack_parallax(photos: PosedPhotos, points: Points) -> bool:
    """Returns whether the cameras stand so close together that no photo shows any depth."""
    positions = photos.positions
    if len(positions) < 2:
        return False
    reach = np.linalg.norm(sample_of(points).positions - positions[0], axis=1)
    least = _LEAST_PARALLAX * np.median(reach) if len(points) else 1e-9 * np.abs(positions).max()
    return bool(np.ptp(positions, axis=0).max() <= least)
