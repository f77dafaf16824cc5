"""From one camera's pictures to pinhole views at the size being trained."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...camera import Camera
from ...errors import InputError
from ..capture import View
from ..images.checks import Size, misfit, same_shape, unrounded_lens
from ..images.decode import UnreadableImageError, decode_mask
from ..images.resize import resize_area
from ..lenses.models import Lens
from ..lenses.virtual_cameras import Undistortion, VirtualCamera, downscaled_cameras
from ..reconstruction import PosedPhoto
from .sources import FrameSource, MissingFrame

_ROUNDING = 2  # pixels: a video's sides are even


class OpenedCamera(NamedTuple):
    posed: PosedPhoto
    frame_source: FrameSource
    numbers: Sequence[int | None]
    picture: np.ndarray  # the first
    lens: Lens  # at its size
    mask: np.ndarray | None  # at any size of its shape


@dataclass(frozen=True, eq=False)
class CameraStream:
    name: str
    frame_source: FrameSource
    numbers: Sequence[int | None]  # its frame at each moment
    size: tuple[int, int]  # of its pictures
    face: VirtualCamera
    camera: Camera
    undistortion: Undistortion | None
    mask: np.ndarray | None
    held_out: bool = False

    def views(self, start: int) -> Generator[View | MissingFrame]:
        numbers = self.numbers[start:]
        with closing(self.frame_source.pictures(numbers)) as pictures:
            for number, picture in zip(numbers, pictures, strict=True):
                if isinstance(picture, MissingFrame):
                    yield picture
                elif picture.shape[1::-1] != self.size:
                    found, wanted = ("{}x{}".format(*s) for s in (picture.shape[1::-1], self.size))
                    yield MissingFrame(
                        f"{self.frame_source.source(number)} is {found}, not {wanted}"
                    )
                else:
                    yield self.view(picture, number)

    def view(self, picture: np.ndarray, number: int | None) -> View:
        pixels = resize_area(picture, self.face.lens.width, self.face.lens.height)
        pixels = self.undistortion.photo(pixels) if self.undistortion else pixels
        path = self.frame_source.source(number)
        return View(self.name, path, self.camera, pixels, self.mask, held_out=self.held_out)


def open_camera(
    posed: PosedPhoto, frame_source: FrameSource, numbers: Sequence[int | None], picture: np.ndarray
) -> OpenedCamera:
    """Raises InputError if the first picture does not fit the camera, or the mask does not."""
    width, height = size = picture.shape[1], picture.shape[0]
    stated = posed.lens if isinstance(posed.lens, Lens) else posed.lens(*size)
    fits = _fits((stated.width, stated.height), size)
    if (lens := stated.resized(*size) if fits else unrounded_lens(stated, *size)) is None:
        raise InputError(
            frame_source.source(numbers[0]),
            f"is {width}x{height}, but camera {posed.name} is {stated.width}x{stated.height}.",
            "Was it cropped or rotated after the poses were solved? Restore it.",
        )
    mask = _read_mask(posed.mask_path, size) if posed.mask_path else None
    return OpenedCamera(posed, frame_source, numbers, picture, lens, mask)


def streams_of(opened: OpenedCamera, downscale: float) -> list[CameraStream]:
    """One, or one for each face of a very wide lens. A face that shows nothing has none."""
    posed, frame_source, numbers, _, lens, mask = opened
    size = lens.width, lens.height
    if not (faces := downscaled_cameras(lens, downscale)):
        cause = f"is {size[0]}x{size[1]}, too small to downscale by {downscale:g}."
        raise InputError(frame_source.source(numbers[0]), cause, "Use a smaller factor.")
    if mask is not None:
        mask = (resize_area(mask, faces[0].lens.width, faces[0].lens.height) == 255) * np.uint8(255)
    streams = []
    for face in faces:
        undistortion = Undistortion(face.lens, face.camera) if lens.distortion else None
        kept = undistortion.mask(mask) if undistortion else mask
        name = f"{posed.name}.{face.name}" if face.name else posed.name
        camera = face.posed(posed.world_to_camera)
        if kept is None or kept.any():
            streams.append(
                CameraStream(name, frame_source, numbers, size, face, camera, undistortion, kept)
            )
    return streams


def _fits(first: Size, second: Size) -> bool:
    return misfit(*first, *second) <= _ROUNDING or same_shape(first, second)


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
