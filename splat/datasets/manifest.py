"""What loading a capture will do, decided from its poses and its photos' headers."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...raster.records import MAX_IMAGE_SIDE
from ..errors import InputError
from .consistency.colors import CLEARLY_BETTER, STANDS_OUT, agreement, sample_of
from .consistency.thumbnails import SAMPLED_PHOTOS, evenly, thumbnails_of
from .files import locate_photos, name_list
from .formats import read_reconstruction
from .images.checks import CheckedPhoto, check_photo, misfit_error, other_way_up, with_image_circles
from .images.decode import SIDEWAYS, UPRIGHT, UnreadableImageError
from .lenses.models import Lens
from .lenses.virtual_cameras import virtual_cameras
from .reconstruction import NO_POINTS, BadRecord, Points, PosedPhoto, Reconstruction, refuse_if_most

HOLD_OUT_EVERY = 8  # the convention of the published benchmarks


@dataclass(frozen=True, eq=False)
class Manifest:
    reconstruction: Reconstruction
    photos: list[CheckedPhoto]  # in name order
    points: Points  # the finite ones
    downscale: float  # with `max_side` taken into account
    missing: list[str]
    skipped: list[str]  # "name (reason)"; decoding may add to it
    notes: list[str]

    def notes_on(self, usable: Sequence[CheckedPhoto]) -> list[str]:
        """All that there is to tell, once it is known which photos can be used."""
        if not usable:
            raise InputError(
                self.reconstruction.source,
                f"none of its photos can be used: {name_list(self.skipped, 3)}.",
                "Copy the photos again, and check their masks.",
            )
        notes = [*self.notes, *(f"Skipped {photo}." for photo in sorted(self.skipped))]
        facts = {
            "have a mask": [item.photo.mask_path is not None for item in usable],
            "were turned to fit their cameras": [item.turn is not None for item in usable],
            "have an EXIF orientation, which is not applied": [
                item.turn is None and is_open(item) for item in usable
            ],
            "have a camera whose size the solver rounded, and it was fitted to them": [
                item.rounded_from is not None for item in usable
            ],
            "are too wide for one pinhole view, and are cut into faces": [
                len(virtual_cameras(item.lens)) > 1 for item in usable
            ],
            "are black outside a circle, and only the circle is used": [
                item.lens.circle < math.inf for item in usable
            ],
        }
        for fact, holds in facts.items():
            if any(holds):
                notes.append(f"{sum(holds)} of {len(usable)} photos {fact}.")
        notes += _color_notes(usable)
        listed = len(self.reconstruction.points)
        if dropped := listed - len(self.points):
            notes.append(
                f"Dropped {dropped} of {listed} seed points, which are not finite numbers."
            )
        if not self.points:
            notes.append("With no seed points to use, they will be estimated from the photos.")
        return notes

    def pixel_bytes(self) -> int:
        """The most that the views' pixels and masks can take."""
        total, lenses = 0, set()
        for item in self.photos:
            has_own_mask = item.photo.mask_path is not None
            first_of_lens = bool(item.lens.distortion) and item.lens not in lenses
            lenses.add(item.lens)
            pixels = sum(f.camera.width * f.camera.height for f in item.faces(self.downscale))
            total += pixels * (3 + item.has_alpha + has_own_mask + first_of_lens)
        return total

    def held_out(self, usable: Sequence[CheckedPhoto]) -> set[CheckedPhoto]:
        own_split = {item for item in usable if item.photo.in_test_split}
        # Some exporters list every photo under every split.
        held_out = own_split if 0 < len(own_split) < len(usable) else set(usable[::HOLD_OUT_EVERY])
        if len(held_out) == len(usable):
            raise InputError(
                self.reconstruction.source,
                "no photo is left to train on once the test photos are held out.",
                "Add photos, or train without evaluation.",
            )
        return held_out


def build_manifest(
    path: str | os.PathLike[str], downscale: float, max_side: int | None, hold_out: bool = False
) -> Manifest:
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

    if hold_out and (spare := sum(photo.in_no_split for photo in photos)):
        notes.append(f"{spare} of {len(photos)} photos are for neither training nor testing.")
        photos = [photo for photo in photos if not photo.in_no_split]
    skipped = reconstruction.skipped()
    fitted = check_photos(photos, reconstruction.source, skipped, reconstruction.points)
    factor = _limit_size(fitted, downscale, max_side, notes)
    _refuse_undrawable(fitted, factor)
    points = reconstruction.points.finite()
    return Manifest(reconstruction, fitted, points, factor, missing, skipped, notes)


def check_photos(
    photos: Sequence[PosedPhoto], source: Path, skipped: list[str], points: Points = NO_POINTS
) -> list[CheckedPhoto]:
    """Those that cannot be read, or do not fit their camera or mask, are added to `skipped`."""
    fitted, bad = [], []
    for photo in photos:
        try:
            fitted.append(check_photo(photo, source))
        except UnreadableImageError as error:
            skipped.append(f"{photo.name} ({error})")
        except InputError as error:
            bad.append(BadRecord(photo.name, error))
    # A solver rounds the camera of every photo. Among photos that fit it, one has been cropped.
    exact = {_camera_size(item) for item in fitted if not item.rounded_from}
    for item in fitted:
        if item.rounded_from and item.rounded_from in exact:
            found = item.lens.width, item.lens.height
            error = misfit_error(item.photo, source, item.rounded_from, found)
            bad.append(BadRecord(item.photo.name, error))
    fitted = [item for item in fitted if not (item.rounded_from and item.rounded_from in exact)]
    refuse_if_most(bad, len(fitted))
    skipped += map(str, bad)
    return with_image_circles(with_orientations(fitted, points))


def _camera_size(item: CheckedPhoto) -> tuple[int, int]:
    lens = item.photo.lens if isinstance(item.photo.lens, Lens) else item.lens
    return lens.width, lens.height


def _color_notes(usable: Sequence[CheckedPhoto]) -> list[str]:
    headers = {item.photo.name: item.header for item in usable}
    spaces = Counter(header.color_space for header in headers.values() if header.color_space)
    notes = []
    if spaces:
        share = f"{spaces.total()} of {len(usable)} photos"
        notes.append(f"{share} are converted to sRGB, from {name_list([*spaces], 3)}.")
    if damaged := [name for name, header in headers.items() if header.has_damaged_profile]:
        share = f"{len(damaged)} of {len(usable)} photos"
        notes.append(
            f"{share} have a damaged colour profile, and are taken as sRGB: {name_list(damaged)}."
        )
    return notes


def _refuse_undrawable(fitted: list[CheckedPhoto], downscale: float) -> None:
    for item in {item.lens: item for item in fitted}.values():
        longest = max(
            max(face.camera.width, face.camera.height) for face in virtual_cameras(item.lens)
        )
        if round(longest / downscale) > MAX_IMAGE_SIDE:
            cause = f"is {longest:,} pixels long, and a view may have {MAX_IMAGE_SIDE:,} a side."
            remedy = f"Give --downscale {math.ceil(longest / MAX_IMAGE_SIDE)} or more."
            raise InputError(item.photo.path, cause, remedy)


def _limit_size(
    fitted: list[CheckedPhoto], downscale: float, max_side: int | None, notes: list[str]
) -> float:
    cameras = [
        face.camera for lens in {item.lens for item in fitted} for face in virtual_cameras(lens)
    ]
    longest = max((max(camera.width, camera.height) for camera in cameras), default=0)
    if max_side is None or round(longest / downscale) <= max_side:
        return downscale
    factor = longest / max_side
    notes.append(f"Photos are downscaled by {factor:.4g}, from {longest} to {max_side} pixels.")
    return factor


def with_orientations(photos: Sequence[CheckedPhoto], points: Points) -> list[CheckedPhoto]:
    """Turns the photos whose orientation is open, if the seeds or the other photos call for it."""
    # Decoders show HEIC and TIFF upright, and the rest as stored, so each kind is judged by itself.
    turned: dict[CheckedPhoto, CheckedPhoto] = {}
    for is_shown in False, True:
        tagged = [one for one in photos if _tag(one, is_shown) in UPRIGHT]
        telling = [one for one in tagged if _shape_tells(one, is_shown)]
        others = {one: _turned(one) for one in tagged if not _shape_tells(one, is_shown)}
        verdict = _fit_better(others, points)
        if verdict is None:
            verdict = 2 * sum(one.turn is not None for one in telling) > len(telling)
        turned |= others if verdict else {}
    return [turned.get(photo, photo) for photo in photos]


def is_open(photo: CheckedPhoto) -> bool:
    """Whether it has a tag that its decoder leaves to us, and that its size cannot confirm."""
    return _tag(photo, False) in UPRIGHT and not _shape_tells(photo, False)


def _tag(photo: CheckedPhoto, is_shown: bool) -> int:
    return photo.header.applied if is_shown else photo.header.orientation


def _shape_tells(photo: CheckedPhoto, is_shown: bool) -> bool:
    return _tag(photo, is_shown) in SIDEWAYS and photo.lens.width != photo.lens.height


def _turned(photo: CheckedPhoto) -> CheckedPhoto:
    turn, orientation = other_way_up(photo.header)
    return replace(
        photo, lens=replace(photo.lens, flipped=True), turn=turn, orientation=orientation
    )


def _fit_better(others: dict[CheckedPhoto, CheckedPhoto], points: Points) -> bool | None:
    """Whether the seeds have the colours of the values rather than the keys. None if unclear."""
    if not (others and points):
        return None
    sample = sample_of(points.finite())
    kept, turned = (_agreement([*photos], sample) for photos in (others, others.values()))
    is_clear = max(kept, turned) >= max(STANDS_OUT, CLEARLY_BETTER * min(kept, turned))
    return turned > kept if is_clear else None


def _agreement(photos: list[CheckedPhoto], points: Points) -> float:
    thumbnails = thumbnails_of(photos)
    posed = (
        (thumbnails(i), photos[i].photo.world_to_camera)
        for i in evenly(len(photos), SAMPLED_PHOTOS)
    )
    return agreement(points, [(thumbnail, pose) for thumbnail, pose in posed if thumbnail])
