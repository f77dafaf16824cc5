"""What a photo's header says of its camera."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from ..datasets.images.decode import SIDEWAYS, read_header
from .job import Optics

FULL_FRAME_DIAGONAL = 43.27  # millimetres
_MILLIMETRES = {2: 25.4, 3: 10.0, 4: 1.0}  # in each of EXIF's units of resolution
_PLAUSIBLE = 0.2, 20.0  # focal lengths, over the longer side
_Tag = ExifTags.Base


def read_optics(path: Path) -> tuple[Optics, Image.Transpose | None]:
    """Also returns the turn that the loader will give the photo, to fit these optics."""
    header = read_header(path)
    width, height = header.size
    turn = SIDEWAYS.get(header.orientation) if width != height else None
    if turn is not None:
        width, height = height, width
    tags = _tags(path)
    telling = _Tag.Make, _Tag.Model, _Tag.BodySerialNumber, _Tag.LensModel, _Tag.FocalLength
    maker = " ".join(str(tags[tag]) for tag in (*telling, _Tag.DigitalZoomRatio) if tag in tags)
    # With no tags, a folder for each camera is the only sign of which is which.
    return Optics(width, height, _focal(tags, width, height), ascii(maker or path.parent)), turn


def _tags(path: Path) -> dict[int, Any]:
    with suppress(Exception), Image.open(path) as image:  # damaged tags raise many types
        if "exif" in image.info or image.format == "TIFF":
            exif = image.getexif()
            return {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    return {}


def _focal(tags: dict[int, Any], width: int, height: int) -> float | None:
    def number(tag: int) -> float:
        with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
            return float(tags[tag])
        return 0.0

    longer = max(width, height)
    by_equivalent = number(_Tag.FocalLengthIn35mmFilm) / FULL_FRAME_DIAGONAL
    # The sensor's resolution is that of the photo as taken, which may have been resized since.
    taken = max(number(_Tag.ExifImageWidth), number(_Tag.ExifImageHeight)) or longer
    unit = _MILLIMETRES.get(tags.get(_Tag.FocalPlaneResolutionUnit, 2), math.inf)
    by_sensor = number(_Tag.FocalLength) * number(_Tag.FocalPlaneXResolution) / unit / taken
    focals = by_equivalent * math.hypot(width, height), by_sensor * longer
    return next((f for f in focals if _PLAUSIBLE[0] < f / longer < _PLAUSIBLE[1]), None)
