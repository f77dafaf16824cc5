"""The order of the consistency checks, and the check of the focal length.

Seed points that project onto pixels of their own colour confirm everything, and are quick to test.
Failing that, features are matched between photos, which tests the cameras alone.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...errors import InputError
from ..reconstruction import Points
from .colors import (
    CONVINCING,
    STANDS_OUT,
    agreement,
    agreement_in_view,
    has_true_colors,
    overrules,
    sample_of,
)
from .matching import Matcher, Pair, errors_of
from .poses import convention_by_colors, convention_by_matches, likely_pairs, reread
from .seed_points import best_change, changed, checked_by_matches, color_scores
from .thumbnails import PosedPhotos, Thumbnail

# What the true focal length may be, over the stated one. Those near 1 are left to the other checks.
_FACTORS = [2 ** (step / 16) for step in range(-53, 54) if abs(step) > 1]
_COARSE_FACTORS = 2 ** (np.arange(-32, 33) / 8)  # matches tell them apart less finely
_OCTAVE = 8  # steps of `_COARSE_FACTORS` in a factor of two
_FEWEST_MATCHES = 500
_PRECISE_MEDIAN = 0.18  # tolerances, for the median match; true lenses and poses give 0.1 to 0.14
_GAIN = 1.4  # how much lower the error must be than as stated, and an octave away


def reconcile(
    photos: PosedPhotos, points: Points, matcher: Matcher, notes: list[str]
) -> tuple[PosedPhotos, Points]:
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
    pairs = matcher.pairs(likely_pairs(photos))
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
