"""Turning one camera's frames into pinhole views at the training size."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...camera import Camera
from ...errors import InputError
from ..capture import View
from ..images.checks import Size, required_cameras, same_shape, shape_mismatch, unrounded_lens
from ..images.decode import UnreadableImageError, decode_mask
from ..images.views import resize_area, resize_mask
from ..lenses.models import Lens
from ..lenses.virtual_cameras import Undistortion, VirtualCamera
from ..reconstruction import PosedPhoto
from .sources import FrameSource, MissingFrame

_ROUNDING = 2  # pixels: a video's sides are even


class OpenedCamera(NamedTuple):
    """A camera whose first frame has been decoded and checked."""

    posed: PosedPhoto
    source: FrameSource
    numbers: Sequence[int | None]
    picture: np.ndarray  # the first
    lens: Lens  # at its size
    mask: np.ndarray | None  # at any size of its shape


@dataclass(frozen=True, eq=False)
class CameraStream:
    """The views of one virtual camera, frame after frame."""

    name: str
    source: FrameSource
    numbers: Sequence[int | None]  # its frame at each moment
    size: tuple[int, int]  # of its pictures
    virtual: VirtualCamera
    camera: Camera
    undistortion: Undistortion | None
    mask: np.ndarray | None
    held_out: bool = False

    def views(self, start: int) -> Generator[View | MissingFrame]:
        numbers = self.numbers[start:]
        with closing(self.source.pictures(numbers)) as pictures:
            for number, picture in zip(numbers, pictures, strict=True):
                if isinstance(picture, MissingFrame):
                    yield picture
                elif picture.shape[1::-1] != self.size:
                    found, wanted = ("{}x{}".format(*s) for s in (picture.shape[1::-1], self.size))
                    yield MissingFrame(f"{self.source.file_of(number)} is {found}, not {wanted}")
                else:
                    yield self.view(picture, number)

    def view(self, picture: np.ndarray, number: int | None) -> View:
        pixels = resize_area(picture, self.virtual.lens.width, self.virtual.lens.height)
        pixels = self.undistortion.photo(pixels) if self.undistortion else pixels
        path = self.source.file_of(number)
        return View(self.name, path, self.camera, pixels, self.mask, held_out=self.held_out)


def open_camera(
    posed: PosedPhoto, source: FrameSource, numbers: Sequence[int | None], picture: np.ndarray
) -> OpenedCamera:
    """Checks the first picture and the mask against the camera, or raises InputError."""
    width, height = size = picture.shape[1], picture.shape[0]
    stated = posed.lens if isinstance(posed.lens, Lens) else posed.lens(*size)
    fits = _fits((stated.width, stated.height), size)
    if (lens := stated.resized(*size) if fits else unrounded_lens(stated, *size)) is None:
        raise InputError(
            source.file_of(numbers[0]),
            f"is {width}x{height}, but camera {posed.name} is {stated.width}x{stated.height}.",
            "Was it cropped or rotated after the poses were solved? Restore it.",
        )
    mask = _read_mask(posed.mask_path, size) if posed.mask_path else None
    return OpenedCamera(posed, source, numbers, picture, lens, mask)


def streams_of(opened: OpenedCamera, downscale: float) -> list[CameraStream]:
    """Returns a stream for each of the lens's virtual cameras that sees an unmasked pixel."""
    posed, source, numbers, _, lens, mask = opened
    size = lens.width, lens.height
    virtuals = required_cameras(lens, downscale, source.file_of(numbers[0]))
    if mask is not None:
        mask = resize_mask(mask, virtuals[0].lens.width, virtuals[0].lens.height)
    streams = []
    for virtual in virtuals:
        undistortion = Undistortion(virtual.lens, virtual.camera) if lens.distortion else None
        kept = undistortion.mask(mask) if undistortion else mask
        name = f"{posed.name}.{virtual.name}" if virtual.name else posed.name
        camera = virtual.posed(posed.world_to_camera)
        if kept is None or kept.any():
            streams.append(
                CameraStream(name, source, numbers, size, virtual, camera, undistortion, kept)
            )
    return streams


def _fits(first: Size, second: Size) -> bool:
    return shape_mismatch(*first, *second) <= _ROUNDING or same_shape(first, second)


def _read_mask(path: Path, size: tuple[int, int]) -> np.ndarray:
    try:
        mask = decode_mask(path)
    except UnreadableImageError as error:
        remedy = "Replace it, or remove it."
        raise InputError(path, f"this mask cannot be read: {error}.", remedy) from error
    height, width = mask.shape
    if not _fits(size, (width, height)):
        cause = f"this mask is {width}x{height}, but its frames are {size[0]}x{size[1]}."
        raise InputError(path, cause, "It may be larger or smaller, but must have their shape.")
    return mask
