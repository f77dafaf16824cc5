"""From a photo on disk to a pinhole view: turn, decode, resize, undistort."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from ..camera import Camera
from ..errors import InputError
from .capture import View
from .lens import Lens
from .photos import SIDEWAYS, UnreadableImageError, decode_mask, decode_photo, read_header
from .reconstruction import PosedPhoto
from .resample import downscaled_size, resize_area
from .undistort import Undistortion


@dataclass(frozen=True, eq=False)
class FittedPhoto:
    """A photo whose header has been checked against its camera."""

    photo: PosedPhoto
    lens: Lens  # at the photo's real size, after `turn`
    turn: Image.Transpose | None  # what makes the stored pixels fit the camera
    orientation: int  # the EXIF orientation that is left after `turn`
    has_alpha: bool = False


def fit_photo(photo: PosedPhoto, source: Path) -> FittedPhoto:
    """Poses belong to the stored pixels, unless only the upright photo fits the camera."""
    header = read_header(photo.path)
    width, height = header.size
    lens = photo.lens if isinstance(photo.lens, Lens) else photo.lens(width, height)
    sideways = header.orientation in SIDEWAYS
    if sideways and _misfit(lens, height, width) < _misfit(lens, width, height):
        size, turn, orientation = (height, width), SIDEWAYS[header.orientation], 1
    else:
        size, turn, orientation = (width, height), None, header.orientation
    if _misfit(lens, *size) > 1:
        change = "rotated" if _misfit(lens, *size[::-1]) <= 1 else "cropped"
        raise InputError(
            source,
            f"the camera of {photo.name} is {lens.width}x{lens.height},"
            f" but {photo.path} is {width}x{height}.",
            f"Was the photo {change} after the poses were solved?"
            " Restore it, or solve the poses again.",
        )
    return FittedPhoto(photo, lens.resized(*size), turn, orientation, header.has_alpha)


def _misfit(lens: Lens, width: int, height: int) -> float:
    """How many pixels each side is from a size of the lens's shape. Rounding explains 1."""
    return abs(width * lens.height - height * lens.width) / (lens.width + lens.height)


def training_size(fitted: FittedPhoto, downscale: float) -> tuple[int, int]:
    full = fitted.lens
    size = downscaled_size(full.width, full.height, downscale)
    if min(size) < 1:
        raise InputError(
            fitted.photo.path,
            f"is {full.width}x{full.height}, too small to downscale by {downscale:g}.",
            "Use a smaller factor.",
        )
    return size


class ViewMaker:
    """Makes the views of one capture, from any number of threads."""

    def __init__(self, downscale: float) -> None:
        self._downscale = downscale
        # Photos in name order come in runs of one lens, or have one each.
        self._undistortion = lru_cache(maxsize=2)(Undistortion)

    def view(self, fitted: FittedPhoto) -> View:
        photo, full = fitted.photo, fitted.lens
        size = training_size(fitted, self._downscale)
        lens = full.resized(*size)
        pixels = resize_area(decode_photo(photo.path, fitted.turn), *size)
        mask = _read_mask(photo.mask_path, fitted, size) if photo.mask_path else None
        if lens.distortion:
            undistortion = self._undistortion(lens)
            pixels, mask = undistortion.photo(pixels), undistortion.mask(mask)
        if mask is not None and not mask.any():
            raise UnreadableImageError("its mask or its lens leaves no pixel")
        if mask is not None and mask.all():
            mask = None
        camera = Camera(photo.world_to_camera, lens.fx, lens.fy, lens.cx, lens.cy, *size)
        return View(photo.name, photo.path, camera, pixels, mask)


def _read_mask(path: Path, fitted: FittedPhoto, size: tuple[int, int]) -> np.ndarray:
    lens = fitted.lens
    try:
        width, height = read_header(path).size
        upright = _misfit(lens, width, height) <= _misfit(lens, height, width)
        mask = decode_mask(path, None if upright else fitted.turn)
    except UnreadableImageError as error:
        raise InputError(
            path, f"this mask cannot be read: {error}.", "Replace it, or remove it."
        ) from error
    if _misfit(lens, mask.shape[1], mask.shape[0]) > 1:
        raise InputError(
            path,
            f"this mask is {width}x{height}, but its photo is {lens.width}x{lens.height}.",
            "A mask may be larger or smaller than its photo, but must have the same shape.",
        )
    # A pixel counts only if everything that was averaged into it does.
    return (resize_area(mask, *size) == 255) * np.uint8(255)
