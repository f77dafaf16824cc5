"""Decoding photos and masks to 8 bits."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import InputError
from .files import HEIC_SUFFIXES

# EXIF orientations that exchange width and height, and what makes such a photo upright.
SIDEWAYS = {
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImageError(Exception):
    """A file is empty, cut short or no image. Its text is the reason."""


@dataclass(frozen=True)
class PhotoHeader:
    size: tuple[int, int]  # width and height of the stored pixels
    orientation: int  # the EXIF tag; 1 is upright
    has_alpha: bool = False  # it may yet be opaque everywhere


def read_header(path: Path) -> PhotoHeader:
    with _open(path) as image:
        # Asking a PNG for EXIF data that it has not shown yet would decode all of it.
        tags = image.getexif() if "exif" in image.info else {}
        orientation = tags.get(ExifTags.Base.Orientation)
        orientation = orientation if isinstance(orientation, int) else 1
        return PhotoHeader(image.size, orientation, image.has_transparency_data)


def decode_photo(path: Path, turn: Image.Transpose | None = None) -> np.ndarray:
    """[H, W, 3] uint8, or [H, W, 4] with premultiplied colour if any pixel is not opaque."""
    with _open(path) as stored:
        image = _to_8_bits(stored if turn is None else stored.transpose(turn))
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if image.getchannel("A").getextrema() != (255, 255):
                return np.array(image.convert("RGBa"))
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def decode_mask(path: Path, turn: Image.Transpose | None = None) -> np.ndarray:
    """[H, W] uint8, 0 or 255: from alpha if there is any, or else from brightness."""
    pixels = decode_photo(path, turn)
    level = pixels[..., 3] if pixels.shape[2] == 4 else np.maximum.reduce(pixels.T).T
    # Relative to the brightest, because masks come as 0 and 1 as well as 0 and 255.
    return np.where(level > level.max() // 2, np.uint8(255), np.uint8(0))


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greyscale to white."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    levels = np.asarray(image, np.float32) * (255 if image.mode == "F" else 1 / 257)
    return Image.fromarray(np.rint(np.nan_to_num(levels).clip(0, 255)).astype(np.uint8))


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    heic = _heic_is_readable()
    try:
        with Image.open(path) as image:
            yield image
    except UnidentifiedImageError:
        if not heic and path.suffix.lower() in HEIC_SUFFIXES:
            raise InputError(
                path,
                "is a HEIC photo, and the decoder for those is not installed.",
                "Run `pip install pi-heif`, or convert the photos to JPEG.",
            ) from None
        raise UnreadableImageError("not an image" if path.stat().st_size else "empty") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        reason = getattr(error, "strerror", None) or str(error)
        raise UnreadableImageError(" ".join(reason.split())) from error


@cache
def _heic_is_readable() -> bool:
    """Teaches Pillow the format. Its photos arrive upright, whatever their tag said."""
    try:
        import pi_heif
    except ImportError:
        return False
    pi_heif.register_heif_opener()
    return True
