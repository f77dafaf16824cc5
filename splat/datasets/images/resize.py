"""Resizing by exact area: each new pixel is the mean of the rectangle that it covers."""

import numpy as np

from ....raster.cpu import _native


def resize_area(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resizes uint8 [H, W] or [H, W, C]. The result is C-contiguous, and may be `pixels`."""
    pixels = np.ascontiguousarray(pixels)
    if pixels.shape[:2] == (height, width):
        return pixels
    result = np.empty((height, width, *pixels.shape[2:]), np.uint8)
    _native.resize(np.atleast_3d(pixels), np.atleast_3d(result))
    return result
