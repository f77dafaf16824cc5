"""The consistency checks of a capture, applied to the first frame of footage."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from ..consistency.check import reconcile
from ..consistency.epipolar import Matcher
from ..consistency.posed_photos import PosedPhotos
from ..consistency.strays import find_strays
from ..consistency.thumbnails import shrink
from ..reconstruction import Points
from . import panoptic
from .feed import Opening


def reconciled(
    openings: list[Opening], points: Points, source: Path, notes: list[str]
) -> tuple[list[Opening], Points]:
    """With poses and seeds that fit the pictures, and without misplaced cameras."""
    names, lenses = [one.posed.name for one in openings], [one.lens for one in openings]
    photos = PosedPhotos(
        source,
        names,
        lenses,
        np.array([one.posed.world_to_camera for one in openings]),
        cache(lambda index: shrink(openings[index].picture, lenses[index], openings[index].mask)),
        opengl_axes=source.suffix.lower() == ".json" and source.name != panoptic.FILE_NAME,
    )
    matcher = Matcher(photos.thumbnails)
    photos, points = reconcile(photos, points, matcher, notes)
    strays = find_strays(photos, points, matcher)
    notes += strays.notes(names)
    notes += [f"Camera {names[i]} is left out: {why}." for i, why in strays.misplaced.items()]
    kept = [
        one._replace(posed=replace(one.posed, world_to_camera=pose))
        for index, (one, pose) in enumerate(zip(openings, photos.poses, strict=True))
        if index not in strays.misplaced
    ]
    return kept, points
