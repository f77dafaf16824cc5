"""Lossless WebP images as arrays of bytes."""

import io
import struct
from pathlib import Path

import numpy as np
from PIL import Image

from ..refusals import damaged, require_bytes
from .files import Fetch

MAX_SIDE = 16383
_SPARE_PIXELS = 1 << 16
_EFFORT = {"method": 1, "quality": 25}  # half the time of the default, for much the same size


def read_image(path: Path, fetch: Fetch, name: str, needed: int) -> np.ndarray:
    """[H, W, 4]. Refused before decoding if it is far larger than `needed` pixels call for."""
    most = 4 * needed + _SPARE_PIXELS  # some writers round both sides up to powers of two
    content = fetch(name, 5 * most)
    width, height = _size(path, name, content)
    if width * height > most:
        raise damaged(path, f"{name} is {width}x{height}, far too large for {needed:,} values.")
    try:
        with Image.open(io.BytesIO(content), formats=["WEBP"]) as image:
            return np.asarray(image.convert("RGBA"))
    except (OSError, EOFError, Image.DecompressionBombError) as error:
        raise damaged(path, f"{name} is a WebP image that cannot be decoded.") from error


def encode_image(pixels: np.ndarray) -> bytes:
    """From [H, W, 4]."""
    file = io.BytesIO()
    # Without `exact`, the colours under an alpha of 0 are lost.
    Image.fromarray(pixels).save(file, "WEBP", lossless=True, exact=True, **_EFFORT)
    return file.getvalue()


def _size(path: Path, name: str, content: bytes) -> tuple[int, int]:
    """Pillow cannot be asked: merely opening an image has libwebp allocate its canvas."""
    if len(content) >= 25:
        riff, length, kind = struct.unpack_from("<4sI8s", content)
        if riff == b"RIFF":
            require_bytes(path, name, length + 8, len(content))
        if (riff, kind) == (b"RIFF", b"WEBPVP8L"):
            sides = int.from_bytes(content[21:25], "little")
            return (sides & 0x3FFF) + 1, (sides >> 14 & 0x3FFF) + 1
        if (riff, kind) == (b"RIFF", b"WEBPVP8X") and b"VP8L" in content:
            sides = int.from_bytes(content[24:30], "little")
            return (sides & 0xFFFFFF) + 1, (sides >> 24) + 1
    raise damaged(path, f"{name} is not a lossless WebP image.")
