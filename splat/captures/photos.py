"""Decoding photos and masks to 8 bits."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import InputError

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


def read_header(path: Path) -> PhotoHeader:
    with _open(path) as image:
        # Asking a PNG for EXIF data that it has not shown yet would decode all of it.
        tags = image.getexif() if "exif" in image.info else {}
        orientation = tags.get(ExifTags.Base.Orientation)
        return PhotoHeader(image.size, orientation if isinstance(orientation, int) else 1)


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
    try:
        with Image.open(path) as image:
            yield image
    except UnidentifiedImageError:
        if path.suffix.lower() in (".heic", ".heif"):
            raise InputError(
                path,
                "is a HEIC photo, which is not supported.",
                "Convert the photos to JPEG (`magick mogrify -format jpg *.heic`),"
                " and solve the poses on those.",
            ) from None
        raise UnreadableImageError("not an image" if path.stat().st_size else "empty") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error)) from error
