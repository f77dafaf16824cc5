"""The consistency checks, applied to the plan for loading a capture."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..capture import View
from ..fit import FittedPhoto
from ..plan import CapturePlan
from .check import reconcile
from .epipolar import Matcher
from .posed_photos import PosedPhotos
from .poses import lack_parallax
from .strays import at_odds_with, find_strays
from .thumbnails import thumbnails_of


def posed_photos(plan: CapturePlan) -> PosedPhotos:
    return PosedPhotos(
        plan.reconstruction.source,
        [item.photo.name for item in plan.photos],
        [item.lens for item in plan.photos],
        np.array([item.photo.world_to_camera for item in plan.photos]).reshape(-1, 4, 4),
        thumbnails_of(plan.photos),
        opengl_axes=plan.reconstruction.source.suffix.lower() == ".json",
    )


def reconciled(plan: CapturePlan) -> CapturePlan:
    """With poses and seed points that fit the photos. Raises InputError if there are none."""
    photos = posed_photos(plan)
    repaired, points = reconcile(photos, plan.points, Matcher(photos.thumbnails), plan.notes)
    if lack_parallax(repaired, points):
        plan.notes.append("All cameras stand in one place, so the scene's depth is a guess.")
    if not points and plan.points:  # they are not to be counted as bad ones too
        plan = replace(plan, reconstruction=replace(plan.reconstruction, points=points))
    posed = [
        replace(item, photo=replace(item.photo, world_to_camera=pose))
        for item, pose in zip(plan.photos, repaired.poses, strict=True)
    ]
    return replace(plan, photos=posed, points=points)


def without_strays(
    plan: CapturePlan, loaded: Mapping[FittedPhoto, Sequence[View]] | None = None
) -> CapturePlan:
    """Misplaced cameras join `skipped`, and doubtful ones are named. Given the views of the photos
    that loaded, it tries every one of them against the seed points."""
    doubted = []
    if loaded is not None:
        plan = replace(plan, photos=list(loaded))
        doubted = at_odds_with(plan.points, list(loaded.values()))
    photos = posed_photos(plan)
    strays = find_strays(photos, plan.points, Matcher(photos.thumbnails), doubted)
    plan.notes.extend(strays.notes(photos.names))
    plan.skipped.extend(f"{photos.names[i]} ({why})" for i, why in strays.misplaced.items())
    kept = [item for index, item in enumerate(plan.photos) if index not in strays.misplaced]
    return replace(plan, photos=kept)
