"""What loading a capture will do, decided from its poses and its photos' headers."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from .files import name_list
from .layout import read_reconstruction
from .locate import locate_photos
from .photos import UnreadableImageError
from .reconstruction import Points, Reconstruction
from .views import FittedPhoto, fit_photo

HOLD_OUT_EVERY = 8  # the convention of the published benchmarks


@dataclass(frozen=True, eq=False)
class CapturePlan:
    reconstruction: Reconstruction
    photos: list[FittedPhoto]  # in name order
    points: Points  # the finite ones
    downscale: float  # with `max_side` taken into account
    missing: list[str]
    skipped: list[str]  # "name (reason)"; decoding may add to it
    notes: list[str]

    def notes_on(self, usable: Sequence[FittedPhoto]) -> list[str]:
        """All that there is to tell, once it is known which photos can be used."""
        if not usable:
            raise InputError(
                self.reconstruction.source,
                f"none of its photos can be used: {name_list(self.skipped, 3)}.",
                "Copy the photos again, and check their masks.",
            )
        notes = [*self.notes, *(f"Skipped {photo}." for photo in sorted(self.skipped))]
        for count, fact in (
            (sum(item.photo.mask_path is not None for item in usable), "have a mask"),
            (
                sum(item.turn is not None for item in usable),
                "were turned upright to fit their cameras",
            ),
        ):
            if count:
                notes.append(f"{count} of {len(usable)} photos {fact}.")
        listed = len(self.reconstruction.points)
        if dropped := listed - len(self.points):
            notes.append(f"Dropped {dropped} of {listed} seed points, which are not finite.")
        if not self.points:
            notes.append("The capture has no seed points.")
        return notes

    def held_out(self, usable: Sequence[FittedPhoto]) -> set[FittedPhoto]:
        own_split = {item for item in usable if item.photo.in_test_split}
        held_out = own_split or set(usable[::HOLD_OUT_EVERY])
        if len(held_out) == len(usable):
            raise InputError(
                self.reconstruction.source,
                "no photo is left to train on once the test photos are held out.",
                "Add photos, or train without evaluation.",
            )
        return held_out


def plan_capture(
    path: str | os.PathLike[str], downscale: float, max_side: int | None
) -> CapturePlan:
    if not 1 <= downscale < math.inf:
        raise InputError("downscale", f"{downscale} is not a factor of 1 or more.", "Try 1 or 2.")
    if max_side is not None and not max_side >= 1:
        raise InputError("max_side", f"{max_side} is not a length in pixels.", "Try 1600.")
    notes: list[str] = []
    missing: list[str] = []
    try:
        reconstruction = read_reconstruction(Path(path).expanduser(), notes)
        photos = locate_photos(reconstruction, notes, missing)
    except OSError as error:
        raise InputError(
            error.filename or path,
            f"cannot be read: {error.strerror}.",
            "Check the path and its permissions.",
        ) from error

    fitted: list[FittedPhoto] = []
    skipped: list[str] = []
    for photo in photos:
        try:
            fitted.append(fit_photo(photo, reconstruction.source))
        except UnreadableImageError as error:
            skipped.append(f"{photo.name} ({error})")
    factor = _limit_size(fitted, downscale, max_side, notes)
    points = reconstruction.points.finite()
    return CapturePlan(reconstruction, fitted, points, factor, missing, skipped, notes)


def _limit_size(
    fitted: list[FittedPhoto], downscale: float, max_side: int | None, notes: list[str]
) -> float:
    longest = max((max(item.lens.width, item.lens.height) for item in fitted), default=0)
    if max_side is None or round(longest / downscale) <= max_side:
        return downscale
    factor = longest / max_side
    notes.append(f"Photos are downscaled by {factor:.4g}, from {longest} to {max_side} pixels.")
    return factor
