"""Summarising a capture, and what loading it will take, from its photos' headers.

Only a sample of the photos is decoded, as thumbnails.
"""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from .images.checks import Size
from .load import repaired_manifest, without_outliers
from .manifest import Manifest, build_manifest
from .memory import memory_budget, spill_folder, spill_note


@dataclass(frozen=True)
class CaptureSummary:
    """Facts about a capture. Counts by kind are in order of frequency. Damage past a photo's header
    shows only on loading."""

    manifest: Manifest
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
    pixel_bytes: int  # of the views' pixels and masks, at most
    pixel_bytes_in_memory: int  # the rest go to a temporary file


def summarize_capture(
    path: str | os.PathLike[str],
    *,
    downscale: float = 1.0,
    max_side: int | None = None,
    hold_out: bool = False,
) -> CaptureSummary:
    """Takes the arguments of `load_capture`, and refuses what that would refuse before decoding."""
    manifest = without_outliers(
        repaired_manifest(build_manifest(path, downscale, max_side, hold_out))
    )
    photos = manifest.photos
    notes = manifest.all_notes(photos)
    cameras = [
        virtual.camera for item in photos for virtual in item.virtual_cameras(manifest.downscale)
    ]
    sizes = [(camera.width, camera.height) for camera in cameras]
    pixel_bytes = manifest.pixel_bytes()
    in_memory = min(pixel_bytes, memory_budget())
    if beyond := pixel_bytes - in_memory:
        notes.append(spill_note(beyond, spill_folder(manifest.reconstruction.source, beyond)))
    return CaptureSummary(
        manifest=manifest,
        layout=manifest.reconstruction.layout,
        model=manifest.reconstruction.source,
        listed=manifest.reconstruction.listed,
        photos=len(photos),
        views=len(sizes),
        lenses=dict(Counter(item.lens.model for item in photos).most_common()),
        cameras=len({item.lens for item in photos}),
        photo_sizes=dict(Counter((i.lens.width, i.lens.height) for i in photos).most_common()),
        training_sizes=dict(Counter(sizes).most_common()),
        downscale=manifest.downscale,
        masks=sum(item.photo.mask_path is not None for item in photos),
        held_out=len(manifest.held_out(photos)) if hold_out else 0,
        seed_points=len(manifest.points),
        skipped=tuple(
            sorted([*(f"{name} (missing)" for name in manifest.missing), *manifest.skipped])
        ),
        notes=tuple(notes),
        pixel_bytes=pixel_bytes,
        pixel_bytes_in_memory=in_memory,
    )
