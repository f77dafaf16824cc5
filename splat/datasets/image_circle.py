"""Finding the circle outside which a fisheye's photos are black. Few captures record it."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from .distortion import Projection
from .fit import FittedPhoto
from .photos import UnreadableImageError, decode_thumbnail

_PHOTOS = 6  # looked at for each lens, so that something bright reaches all round the rim
_SIDE = 256
_RINGS = 128
_BLACK = 24  # grey levels: above noise and flare
_STRAY_SHARE = 0.03  # of a ring may be lit outside the circle, by glints and captions
_RIM_SHARE = 0.25  # of the rim must be lit, or it is only a subject on a black ground


def with_image_circles(photos: Sequence[FittedPhoto]) -> list[FittedPhoto]:
    uses = Counter(photo.lens for photo in photos)
    groups: dict[Hashable, list[FittedPhoto]] = defaultdict(list)
    for photo in photos:
        lens = photo.lens
        if lens.distortion.projection is Projection.PERSPECTIVE or lens.distortion.is_panorama:
            continue
        if lens.circle < math.inf:  # the capture states it
            continue
        # Where each photo was calibrated by itself, those of one size share a real lens.
        groups[lens if uses[lens] > 1 else (lens.model, lens.width, lens.height)].append(photo)
    changed = {}
    for group in groups.values():
        radius = _radius(group[:: math.ceil(len(group) / _PHOTOS)])
        for photo in group:
            changed[photo] = replace(photo, lens=replace(photo.lens, circle=radius / photo.lens.fx))
    return [changed.get(photo, photo) for photo in photos]


def _radius(photos: Sequence[FittedPhoto]) -> float:
    """In pixels from the principal point, or infinity."""
    first = photos[0].lens
    ring_width = max(first.width, first.height) / (2 * _RINGS)
    lit_shares = np.zeros(2 * _RINGS)
    seen_rings = 0
    for photo in photos:
        try:
            lit = decode_thumbnail(photo.photo.path, photo.turn, _SIDE).max(axis=2) > _BLACK
        except UnreadableImageError:
            continue  # loading will say so
        lens, (height, width) = photo.lens, lit.shape
        x = (np.arange(width) + 0.5) * (lens.width / width) - lens.cx
        y = ((np.arange(height) + 0.5) * (lens.height / height) - lens.cy) * (lens.fx / lens.fy)
        rings = (np.hypot(x, y[:, None]) / ring_width).clip(0, 2 * _RINGS - 1).astype(int).ravel()
        counts = np.bincount(rings, minlength=2 * _RINGS)
        shares = np.bincount(rings, lit.ravel(), 2 * _RINGS) / np.maximum(counts, 1)
        lit_shares, seen_rings = np.maximum(lit_shares, shares), max(seen_rings, int(rings.max()))
    outer = int(np.flatnonzero(lit_shares > _STRAY_SHARE).max(initial=0))
    # The rim fades, and is seldom quite centred: the circle ends where the fading starts.
    rim = lit_shares[int(0.9 * outer) : outer + 1]
    if outer >= 0.97 * seen_rings or rim.max() < _RIM_SHARE:
        return math.inf
    inner = int(0.9 * outer) + int(np.flatnonzero(rim >= 0.8 * rim.max()).max())
    return inner * ring_width
