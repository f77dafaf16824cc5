"""What a photo says of its colours: an ICC profile, code points, PNG's chunks, or EXIF."""

import io
import struct
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms

from .color_space import (
    ADOBE_RGB,
    SRGB,
    Conversion,
    from_code_points,
    from_primaries,
    power_curve,
    srgb_curve,
)

_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}  # by a profile's own name for its channels
_SAME_LEVELS = 2  # the many profiles of sRGB differ by this much, in rounding and coarse curves
_PROBE = np.arange(0, 256, 15, dtype=np.uint8)
_DITHERS = 8  # each moves a 16-bit pixel by an 8th of an 8-bit level
_HEAD_BYTES = 1 << 16  # AVIF describes its pictures before their data
_PNG_SIGNATURE_BYTES = 8
_SRGB_GAMMAS = 0.44, 0.47  # writers state 1 / 2.2, however rounded, and mean sRGB
_SAME_CHROMATICITY = 0.005
_ADOBE_GAMMA = 563 / 256

_from_code_points = lru_cache(maxsize=16)(from_code_points)


class DamagedProfileError(Exception):
    """The photo states a colour space that cannot be used."""


def conversion_of(image: Image.Image, path: Path) -> Conversion | None:
    """None if the photo is in sRGB, or does not say. No pixel is decoded."""
    info = image.info
    if image.format == "PNG" and len(points := dict(_png_chunks(path)).get(b"cICP", b"")) >= 2:
        return _from_code_points(points[0], points[1])
    if profile := info.get("icc_profile"):
        conversion = _from_icc(profile) if isinstance(profile, bytes) else _DAMAGED
        if conversion is _DAMAGED or (conversion and not _takes(conversion, image)):
            raise DamagedProfileError
        return conversion
    if image.mode == "CMYK" or "srgb" in info:
        return None
    if points := _nclx(image, path):
        return _from_code_points(*points)
    if image.format == "PNG" and ("gamma" in info or "chromaticity" in info):
        return _from_png_chunks(info.get("gamma"), info.get("chromaticity"))
    return _adobe_rgb() if _states_adobe_rgb(image) else None


def _takes(conversion: Conversion, image: Image.Image) -> bool:
    """Grey pixels may have an RGB profile, but not the other way round."""
    if conversion.mode == "L":
        return Image.getmodebase(image.mode) == "L"
    return (conversion.mode == "CMYK") == (image.mode == "CMYK")


_DAMAGED = Conversion("", "", lambda levels: levels)  # a result, so that it is cached too


@lru_cache(maxsize=16)
def _from_icc(content: bytes) -> Conversion | None:
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(content))
        facts: Any = profile.profile  # Pillow annotates it as the file that it was read from
        mode = _MODES[facts.xcolor_space]
        # Print has no true black, so it needs the profile's own rendering to look right.
        intent = (
            ImageCms.Intent.PERCEPTUAL if mode == "CMYK" else ImageCms.Intent.RELATIVE_COLORIMETRIC
        )
        # For grey, LittleCMS's short cut samples the curve too coarsely in the shadows.
        flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(profile, srgb, mode, "RGB", intent, flags)
        name = " ".join((facts.profile_description or "").split())
    except (ImageCms.PyCMSError, OSError, KeyError, ValueError):
        return _DAMAGED
    name = "".join(filter(str.isprintable, name))[:60] or "their profile"
    apply = partial(_transformed, transform, mode)
    if mode == "L":
        greys = apply(np.arange(256, dtype=np.uint8).reshape(1, 256, 1))[0, :, 1]
        apply = partial(_looked_up, np.rint(np.interp(np.arange(65536) / 257, range(256), greys)))
    conversion = Conversion(name, mode, apply)
    return None if _changes_nothing(conversion) else conversion


def _transformed(
    transform: ImageCms.ImageCmsTransform, mode: str, levels: np.ndarray
) -> np.ndarray:
    if levels.dtype == np.uint8:
        band = Image.frombytes(mode, levels.shape[1::-1], levels.tobytes())
        return np.asarray(transform.apply(band))
    # Pillow transforms only 8 bits, whose steps show in the shadows of a wide or linear space.
    # The mean over dithered copies interpolates between those steps.
    total, fine = np.zeros((*levels.shape[:2], 3), np.uint16), levels.astype(np.uint32)
    for step in range(_DITHERS):
        offset = (2 * step + 1) * 257 // (2 * _DITHERS)
        total += _transformed(transform, mode, ((fine + offset) // 257).astype(np.uint8))
    return ((total + _DITHERS // 2) // _DITHERS).astype(np.uint8)


def _looked_up(greys: np.ndarray, levels: np.ndarray) -> np.ndarray:
    table = (greys[::257] if levels.dtype == np.uint8 else greys).astype(np.uint8)
    return table[levels].repeat(3, axis=2)


def _changes_nothing(conversion: Conversion) -> bool:
    if conversion.mode == "CMYK":
        return False
    axes = [_PROBE] * len(conversion.mode)
    probe = np.stack(np.meshgrid(*axes), axis=-1).reshape(1, -1, len(axes))
    changes = np.abs(conversion.apply(probe).astype(int) - probe)
    # Beside a bright channel, the last digit of a primary moves a dark one by several levels.
    return bool(np.quantile(changes, 0.95) <= _SAME_LEVELS)


def _png_chunks(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """The kind and the first bytes of each chunk before the pixels. Pillow drops cICP."""
    with path.open("rb") as file:
        place = _PNG_SIGNATURE_BYTES
        while file.seek(place) and len(head := file.read(12)) == 12 and head[4:8] != b"IDAT":
            yield head[4:8], head[8:]
            place += 12 + int.from_bytes(head[:4])


def _nclx(image: Image.Image, path: Path) -> tuple[int, int] | None:
    """The code points of HEIC and AVIF: primaries, and transfer curve."""
    if stated := image.info.get("nclx_profile"):
        return int(stated["color_primaries"]), int(stated["transfer_characteristics"])
    if image.format == "AVIF":  # Pillow keeps them to itself. The main picture's come first.
        with path.open("rb") as file:
            box = file.read(_HEAD_BYTES).partition(b"colrnclx")[2]
        return struct.unpack_from(">HH", box) if len(box) >= 4 else None
    return None


@lru_cache(maxsize=16)
def _from_png_chunks(gamma: float | None, stated: tuple[float, ...] | None) -> Conversion | None:
    usual_curve = not gamma or _SRGB_GAMMAS[0] < gamma < _SRGB_GAMMAS[1]
    chromaticities = stated or SRGB
    if len(chromaticities) != len(SRGB) or not all(0 < y < 1 for y in chromaticities[1::2]):
        raise DamagedProfileError
    usual_gamut = np.allclose(chromaticities, SRGB, atol=_SAME_CHROMATICITY)
    if usual_curve and usual_gamut:
        return None
    curve = power_curve(1 / gamma) if gamma else srgb_curve
    try:
        with np.errstate(all="raise", under="ignore"):
            return from_primaries("their stated gamma and primaries", chromaticities, curve)
    except (np.linalg.LinAlgError, FloatingPointError):
        raise DamagedProfileError from None


def _states_adobe_rgb(image: Image.Image) -> bool:
    """Cameras embed no profile: they call the space uncalibrated, under DCF's option R03."""
    if "exif" not in image.info:
        return False
    try:
        tags = image.getexif()
        space = tags.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace)
        if space != 0xFFFF:
            return space == 2  # not in the standard, but some cameras write it
        return tags.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == "R03"
    except (KeyError, ValueError, TypeError, OSError, SyntaxError, struct.error):
        return False  # there is no such directory, or it is damaged


@lru_cache(maxsize=1)
def _adobe_rgb() -> Conversion:
    return from_primaries("Adobe RGB", ADOBE_RGB, power_curve(_ADOBE_GAMMA))
