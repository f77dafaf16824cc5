"""What a capture holds and what loading it will take, without decoding a photo."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from .plan import plan_capture
from .views import training_size

Size = tuple[int, int]  # width, height


@dataclass(frozen=True)
class CaptureSurvey:
    """Counters are in order of frequency. Damage past a photo's header shows only on loading."""

    layout: str  # the format's name
    model: Path  # the file that lists the photos
    listed: int  # photos that it lists
    photos: int  # those that can be used
    views: int  # more than `photos` where a wide lens gives several faces
    lenses: dict[str, int]  # camera model to photos
    cameras: int  # distinct sets of intrinsics
    photo_sizes: dict[Size, int]  # size to photos
    training_sizes: dict[Size, int]  # size to views
    downscale: float  # with `max_side` taken into account
    masks: int  # photos that have one
    held_out: int  # photos
    seed_points: int
    skipped: tuple[str, ...]  # "name (reason)"; `notes` tells of them too
    notes: tuple[str, ...]  # those of the loaded capture
    pixel_bytes: int  # of the views' pixels and masks
    pixel_bytes_in_memory: int  # the rest go to a temporary file


def survey_capture(
    path: str | os.PathLike[str],
    *,
    downscale: float = 1.0,
    max_side: int | None = None,
    hold_out: bool = False,
) -> CaptureSurvey:
    """Takes the arguments of `load_capture`, and refuses what that would refuse at first sight."""
    plan = plan_capture(path, downscale, max_side)
    photos = plan.photos
    notes = plan.notes_on(photos)
    sizes = [training_size(item, plan.downscale) for item in photos]
    pixel_bytes = sum(
        width * height * (3 + item.has_alpha + (item.photo.mask_path is not None))
        for item, (width, height) in zip(photos, sizes, strict=True)
    )
    return CaptureSurvey(
        layout=plan.reconstruction.layout,
        model=plan.reconstruction.source,
        listed=len(plan.reconstruction.photos),
        photos=len(photos),
        views=len(sizes),
        lenses=dict(Counter(item.lens.model for item in photos).most_common()),
        cameras=len({item.lens for item in photos}),
        photo_sizes=dict(Counter((i.lens.width, i.lens.height) for i in photos).most_common()),
        training_sizes=dict(Counter(sizes).most_common()),
        downscale=plan.downscale,
        masks=sum(item.photo.mask_path is not None for item in photos),
        held_out=len(plan.held_out(photos)) if hold_out else 0,
        seed_points=len(plan.points),
        skipped=tuple(sorted([*(f"{name} (missing)" for name in plan.missing), *plan.skipped])),
        notes=tuple(notes),
        pixel_bytes=pixel_bytes,
        pixel_bytes_in_memory=pixel_bytes,
    )
