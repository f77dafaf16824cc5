"""Whether the focal length is far off, as one in other units or for another size of photo is."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...errors import InputError
from ..reconstruction import Points
from .colors import agreement, overrules
from .epipolar import Pair, errors_of
from .posed_photos import PosedPhotos
from .thumbnails import Thumbnail

# What the true focal length may be, over the stated one. Those near 1 are left to the other checks.
_FACTORS = [2 ** (step / 16) for step in range(-53, 54) if abs(step) > 1]
_COARSE_FACTORS = 2 ** (np.arange(-32, 33) / 8)  # matches tell them apart less finely
_OCTAVE = 8  # of those
_FEWEST_MATCHES = 500
_PRECISE = 0.18  # tolerances, for the median match; true lenses and poses give 0.1 to 0.14
_GAIN = 1.4  # times less than under the stated focal length, and than an octave to either side


def refuse_focal_by_colors(photos: PosedPhotos, sample: Points, to_beat: float) -> None:
    """If the seed points land on their own colours only through a longer or shorter lens."""
    posed = photos.sample()
    scores = [agreement(sample, ((_zoomed(t, f), pose) for t, pose in posed)) for f in _FACTORS]
    if overrules(max(scores), to_beat):
        raise _refusal(photos, _FACTORS[int(np.argmax(scores))])


def refuse_focal_by_matches(photos: PosedPhotos, pairs: Sequence[Pair]) -> None:
    """If the matches are precise only through another lens."""
    errors = errors_of(pairs, photos.poses)
    if len(errors) < _FEWEST_MATCHES or (given := np.median(errors)) < _PRECISE:
        return
    seen = ([_seen(pair, factor) for pair in pairs] for factor in _COARSE_FACTORS)
    found = np.array([np.median(errors_of(zoomed, photos.poses)) for zoomed in seen])
    best = _OCTAVE + int(found[_OCTAVE:-_OCTAVE].argmin())
    # Noise in the poses shrinks with the focal length, so only a true minimum counts.
    rivals = min(given, found[best - _OCTAVE], found[best + _OCTAVE])
    if found[best] < min(_PRECISE, rivals / _GAIN):
        raise _refusal(photos, float(_COARSE_FACTORS[best]))


def _zoomed(thumbnail: Thumbnail, factor: float) -> Thumbnail:
    lens = thumbnail.lens
    return replace(thumbnail, lens=replace(lens, fx=lens.fx * factor, fy=lens.fy * factor))


def _seen(pair: Pair, factor: float) -> Pair:
    first, second = (rays * (1, 1, factor) for rays in (pair.first_rays, pair.second_rays))
    first, second = (rays / np.linalg.norm(rays, axis=1, keepdims=True) for rays in (first, second))
    return replace(pair, first_rays=first, second_rays=second, tolerance=pair.tolerance / factor)


def _refusal(photos: PosedPhotos, factor: float) -> InputError:
    lens = photos.lenses[0]
    return InputError(
        photos.source,
        f"its focal length is wrong: for {photos.names[0]}, {lens.width} pixels wide, it comes to"
        f" {lens.fx:.0f} pixels, but the photos fit only with about {lens.fx * factor:.0f}.",
        "Is it in millimetres, for another size of photo, or from half the angle? Correct it.",
    )
