"""From one camera's pictures to pinhole views at the size being trained."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..camera import Camera
from ..captures.capture import View
from ..captures.lens import Lens
from ..captures.photos import UnreadableImageError, decode_mask
from ..captures.reconstruction import PosedPhoto
from ..captures.resample import downscaled_size, resize_area
from ..captures.undistort import Undistortion
from ..errors import InputError
from .reels import Lost, Reel


class Opening(NamedTuple):
    posed: PosedPhoto
    reel: Reel
    numbers: Sequence[int | None]
    picture: np.ndarray  # the first


@dataclass(frozen=True, eq=False)
class Feed:
    name: str
    reel: Reel
    numbers: Sequence[int | None]  # its frame at each moment
    size: tuple[int, int]  # of its pictures
    camera: Camera
    undistortion: Undistortion | None
    mask: np.ndarray | None
    held_out: bool = False

    @staticmethod
    def of(opening: Opening, downscale: float) -> "Feed":
        posed, reel, numbers, picture = opening
        size = picture.shape[1], picture.shape[0]
        lens = posed.lens if isinstance(posed.lens, Lens) else posed.lens(*size)
        source, shown = reel.source(numbers[0]), f"is {size[0]}x{size[1]}"
        if not _same_shape(size, (lens.width, lens.height)):
            raise InputError(
                source,
                f"{shown}, but camera {posed.name} is {lens.width}x{lens.height}.",
                "Was it cropped or rotated after the poses were solved? Restore it.",
            )
        small = downscaled_size(*size, downscale)
        if min(small) < 1:
            cause = f"{shown}, too small to downscale by {downscale:g}."
            raise InputError(source, cause, "Use a smaller factor.")
        lens = lens.resized(*small)
        mask = _read_mask(posed.mask_path, size, small) if posed.mask_path else None
        undistortion = Undistortion(lens) if lens.distortion else None
        mask = undistortion.mask(mask) if undistortion else mask
        camera = Camera(posed.world_to_camera, lens.fx, lens.fy, lens.cx, lens.cy, *small)
        return Feed(posed.name, reel, numbers, size, camera, undistortion, mask)

    def views(self, start: int) -> Generator[View | Lost]:
        numbers = self.numbers[start:]
        with closing(self.reel.pictures(numbers)) as pictures:
            for number, picture in zip(numbers, pictures, strict=True):
                if isinstance(picture, Lost):
                    yield picture
                elif picture.shape[1::-1] != self.size:
                    found, wanted = ("{}x{}".format(*s) for s in (picture.shape[1::-1], self.size))
                    yield Lost(f"{self.reel.source(number)} is {found}, not {wanted}")
                else:
                    yield self.view(picture, number)

    def view(self, picture: np.ndarray, number: int | None) -> View:
        pixels = resize_area(picture, self.camera.width, self.camera.height)
        pixels = self.undistortion.photo(pixels) if self.undistortion else pixels
        return View(
            self.name, self.reel.source(number), self.camera, pixels, self.mask, self.held_out
        )


def _same_shape(one: tuple[int, int], other: tuple[int, int]) -> bool:
    """But for rounding, to the even sides that videos have."""
    return abs(one[0] * other[1] - one[1] * other[0]) <= max(sum(one), sum(other))


def _read_mask(path: Path, size: tuple[int, int], small: tuple[int, int]) -> np.ndarray:
    try:
        mask = decode_mask(path)
    except UnreadableImageError as error:
        remedy = "Replace it, or remove it."
        raise InputError(path, f"this mask cannot be read: {error}.", remedy) from error
    height, width = mask.shape
    if not _same_shape((width, height), size):
        cause = f"this mask is {width}x{height}, but its frames are {size[0]}x{size[1]}."
        raise InputError(path, cause, "It may be larger or smaller, but must have their shape.")
    return (resize_area(mask, *small) == 255) * np.uint8(255)
