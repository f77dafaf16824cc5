"""Checking a photo's header against its camera, and finding a fisheye's image circle."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from ...errors import InputError
from ..lenses.models import Lens, Projection
from ..lenses.virtual_cameras import VirtualCamera, downscaled_cameras
from ..reconstruction import PosedPhoto
from .decode import (
    SIDEWAYS,
    UNDONE,
    UPRIGHT,
    PhotoHeader,
    UnreadableImageError,
    decode_thumbnail,
    read_header,
)

Size = tuple[int, int]  # width, height

# Neural pose estimators work on copies whose sides are whole patches, and report that size.
_PATCHES = 14, 16
_CROPPING_PATCH = 16  # DUSt3R and MASt3R crop about the centre; VGGT and others stretch
_MOST_ROUNDING = 0.055  # of a side. The usual shapes of photos are further apart than this.
_PHOTOS = 6  # looked at for each lens, so that something bright reaches all round the rim
_SIDE = 256
_RINGS = 128
_BLACK = 24  # grey levels: above noise and flare
_FLARE_SHARE = 0.03  # of a ring may be lit outside the circle, by glints and captions
_RIM_SHARE = 0.25  # of the rim must be lit, or it is only a subject on a black ground


@dataclass(frozen=True, eq=False)
class CheckedPhoto:
    """A photo whose header has been checked against its camera."""

    photo: PosedPhoto
    lens: Lens  # at the photo's real size, after `turn`
    turn: Image.Transpose | None  # aligns the stored pixels with the camera
    orientation: int  # the EXIF orientation that is left after `turn`
    has_alpha: bool
    header: PhotoHeader
    rounded_from: tuple[int, int] | None = None  # the camera's size, if a solver rounded it

    def virtual_cameras(self, downscale: float = 1) -> list[VirtualCamera]:
        """Returns the cameras of its views, at the training size."""
        return required_cameras(self.lens, downscale, self.photo.path)

    def view_area(self, downscale: float) -> int:
        """Returns the number of pixels in all of its views."""
        return sum(one.camera.width * one.camera.height for one in self.virtual_cameras(downscale))


def required_cameras(lens: Lens, downscale: float, source: Path) -> list[VirtualCamera]:
    """Like `downscaled_cameras`, but refuses a picture that downscaling would make vanish."""
    if not (virtuals := downscaled_cameras(lens, downscale)):
        cause = f"is {lens.width}x{lens.height}, too small to downscale by {downscale:g}."
        raise InputError(source, cause, "Use a smaller factor.")
    return virtuals


def check_photo(photo: PosedPhoto, source: Path) -> CheckedPhoto:
    """Matches a photo to its camera. Poses belong to the stored pixels, unless only the upright
    photo has the camera's shape."""
    header = read_header(photo.path)
    width, height = header.size
    lens = photo.lens if isinstance(photo.lens, Lens) else photo.lens(width, height)
    turn, orientation = turn_to_fit(header, lens.width, lens.height)
    size = (width, height) if turn is None else (height, width)
    has_alpha = header.has_alpha or bool(photo.clear_levels)
    checked = CheckedPhoto(photo, lens.resized(*size), turn, orientation, has_alpha, header)
    if not same_shape((lens.width, lens.height), size):
        if (unrounded := unrounded_lens(lens, *size)) is None:
            raise size_mismatch_error(photo, source, (lens.width, lens.height), header.size)
        checked = replace(checked, lens=unrounded, rounded_from=(lens.width, lens.height))
    if photo.mask_path:
        mask_turn(photo.mask_path, checked)
    return checked


def size_mismatch_error(photo: PosedPhoto, source: Path, camera: Size, found: Size) -> InputError:
    change = "rotated" if same_shape((camera[1], camera[0]), found) else "cropped"
    return InputError(
        source,
        f"the camera of {photo.name} is {camera[0]}x{camera[1]},"
        f" but {photo.path} is {found[0]}x{found[1]}.",
        f"Was the photo {change} after the poses were solved?"
        " Restore it, or solve the poses again.",
    )


def unrounded_lens(lens: Lens, width: int, height: int) -> Lens | None:
    """Returns the lens for a photo of this size, if the lens's own size is that of a copy that a
    neural pose estimator rounded to whole patches. Otherwise returns None."""
    patch = max((p for p in _PATCHES if lens.width % p == lens.height % p == 0), default=0)
    x, y = width / lens.width, height / lens.height
    if (
        abs(x / y - 1) > _MOST_ROUNDING
        or shape_mismatch(width, height, lens.width, lens.height) >= patch
    ):
        return None
    stretched = lens.resized(width, height)
    if abs(math.log(stretched.fx / stretched.fy)) < abs(math.log(lens.fx / lens.fy)):
        return stretched  # it gives the photo squarer pixels than the camera has
    if min(x, y) < 1:  # more likely the photo was cropped after the poses were solved
        return None
    short_side_is_cut = (y > x) == (width > height)
    if patch != _CROPPING_PATCH or not short_side_is_cut or not math.isclose(lens.fx, lens.fy):
        return stretched
    scale = min(x, y)
    cx = (lens.cx - lens.width / 2) * scale + width / 2
    cy = (lens.cy - lens.height / 2) * scale + height / 2
    return replace(stretched, fx=lens.fx * scale, fy=lens.fy * scale, cx=cx, cy=cy)


def mask_turn(path: Path, checked: CheckedPhoto) -> Image.Transpose | None:
    """Returns the turn that aligns a mask drawn on either the stored or the upright photo."""
    full = checked.lens.width, checked.lens.height
    try:
        header = read_header(path)
    except UnreadableImageError as error:
        remedy = "Replace it, or remove it."
        raise InputError(path, f"this mask cannot be read: {error}.", remedy) from error
    (width, height), turn = header.size, None
    if shape_mismatch(*full, height, width) < shape_mismatch(*full, width, height):
        upright = checked.orientation in SIDEWAYS
        turn = SIDEWAYS[UNDONE[checked.orientation]] if upright else checked.turn
    size = (height, width) if turn in SIDEWAYS.values() else (width, height)
    if not any(shape and same_shape(shape, size) for shape in (full, checked.rounded_from)):
        raise InputError(
            path,
            f"this mask is {width}x{height}, but its photo is {full[0]}x{full[1]}.",
            "A mask may be larger or smaller than its photo, but must have the same shape.",
        )
    return turn


def turn_to_fit(header: PhotoHeader, width: int, height: int) -> tuple[Image.Transpose | None, int]:
    """Returns the turn that gives a photo this shape, and the EXIF orientation that remains."""
    is_sideways = shape_mismatch(height, width, *header.size) < shape_mismatch(
        width, height, *header.size
    )
    if is_sideways and (header.orientation in SIDEWAYS or header.applied in SIDEWAYS):
        return other_way_up(header)
    return None, header.orientation


def other_way_up(header: PhotoHeader) -> tuple[Image.Transpose | None, int]:
    """Returns the turn from the decoded photo to its other form, stored or upright, and the EXIF
    orientation that then remains."""
    if header.orientation in UPRIGHT:
        return UPRIGHT[header.orientation], 1
    if header.applied in UPRIGHT:
        return UPRIGHT[UNDONE[header.applied]], header.applied
    return None, header.orientation


def same_shape(first: Size, second: Size) -> bool:
    """Returns whether two sizes have one aspect ratio, up to the rounding of the smaller."""
    small, large = sorted((first, second), key=sum)
    is_close = abs(small[0] * large[1] / (small[1] * large[0]) - 1) <= _MOST_ROUNDING
    return shape_mismatch(*first, *second) <= 1 or (
        is_close and shape_mismatch(*large, *small) <= 1
    )


def shape_mismatch(camera_width: int, camera_height: int, width: int, height: int) -> float:
    """Returns how many pixels each side is from the camera's aspect ratio. Rounding explains 1."""
    return abs(width * camera_height - height * camera_width) / (camera_width + camera_height)


def with_image_circles(photos: Sequence[CheckedPhoto]) -> list[CheckedPhoto]:
    """Finds the circle outside which each fisheye's photos are black. Few captures record it."""
    uses = Counter(photo.lens for photo in photos)
    groups: dict[Hashable, list[CheckedPhoto]] = defaultdict(list)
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


def _radius(photos: Sequence[CheckedPhoto]) -> float:
    """Returns the image circle's radius in pixels, or infinity if there is none."""
    first = photos[0].lens
    ring_width = max(first.width, first.height) / (2 * _RINGS)
    lit_shares = np.zeros(2 * _RINGS)
    seen_rings = 0
    for photo in photos:
        try:
            lit = decode_thumbnail(photo.photo.path, photo.turn, _SIDE).max(axis=2) > _BLACK
        except UnreadableImageError:
            continue  # loading reports it
        lens, (height, width) = photo.lens, lit.shape
        x = (np.arange(width) + 0.5) * (lens.width / width) - lens.cx
        y = ((np.arange(height) + 0.5) * (lens.height / height) - lens.cy) * (lens.fx / lens.fy)
        rings = (np.hypot(x, y[:, None]) / ring_width).clip(0, 2 * _RINGS - 1).astype(int).ravel()
        counts = np.bincount(rings, minlength=2 * _RINGS)
        shares = np.bincount(rings, lit.ravel(), 2 * _RINGS) / np.maximum(counts, 1)
        lit_shares, seen_rings = np.maximum(lit_shares, shares), max(seen_rings, int(rings.max()))
    outer = int(np.flatnonzero(lit_shares > _FLARE_SHARE).max(initial=0))
    # The rim fades, and is seldom quite centred: the circle ends where the fading starts.
    rim = lit_shares[int(0.9 * outer) : outer + 1]
    if outer >= 0.97 * seen_rings or rim.max() < _RIM_SHARE:
        return math.inf
    inner = int(0.9 * outer) + int(np.flatnonzero(rim >= 0.8 * rim.max()).max())
    return inner * ring_width
