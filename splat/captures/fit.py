"""Checking a photo's header against its camera."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from ..errors import InputError
from .faces import Face, downscaled_faces
from .lens import Lens
from .photos import SIDEWAYS, UNDONE, PhotoHeader, read_header
from .reconstruction import PosedPhoto


@dataclass(frozen=True, eq=False)
class FittedPhoto:
    """A photo whose header has been checked against its camera."""

    photo: PosedPhoto
    lens: Lens  # at the photo's real size, after `turn`
    turn: Image.Transpose | None  # what makes the stored pixels fit the camera
    orientation: int  # the EXIF orientation that is left after `turn`
    has_alpha: bool = False

    def faces(self, downscale: float = 1) -> list[Face]:
        """With their lens and their cameras at the size that they train at."""
        faces = downscaled_faces(self.lens, downscale)
        if not faces:
            size = f"{self.lens.width}x{self.lens.height}"
            raise InputError(
                self.photo.path,
                f"is {size}, too small to downscale by {downscale:g}.",
                "Use a smaller factor.",
            )
        return faces


def fit_photo(photo: PosedPhoto, source: Path) -> FittedPhoto:
    """Poses belong to the stored pixels, unless only the upright photo fits the camera."""
    header = read_header(photo.path)
    width, height = header.size
    lens = photo.lens if isinstance(photo.lens, Lens) else photo.lens(width, height)
    turn, orientation = turn_to_fit(header, lens.width, lens.height)
    size = (width, height) if turn is None else (height, width)
    if misfit(lens.width, lens.height, *size) > 1:
        change = "rotated" if misfit(lens.height, lens.width, *size) <= 1 else "cropped"
        raise InputError(
            source,
            f"the camera of {photo.name} is {lens.width}x{lens.height},"
            f" but {photo.path} is {width}x{height}.",
            f"Was the photo {change} after the poses were solved?"
            " Restore it, or solve the poses again.",
        )
    return FittedPhoto(photo, lens.resized(*size), turn, orientation, header.has_alpha)


def turn_to_fit(header: PhotoHeader, width: int, height: int) -> tuple[Image.Transpose | None, int]:
    """What makes a photo fit a camera of that size, and the orientation that is then left."""
    if misfit(height, width, *header.size) < misfit(width, height, *header.size):
        if header.orientation in SIDEWAYS:
            return SIDEWAYS[header.orientation], 1
        if header.applied in SIDEWAYS:
            return SIDEWAYS[UNDONE[header.applied]], header.applied
    return None, header.orientation


def misfit(camera_width: int, camera_height: int, width: int, height: int) -> float:
    """How many pixels each side is from a size of the camera's shape. Rounding explains 1."""
    return abs(width * camera_height - height * camera_width) / (camera_width + camera_height)
