"""Resizing by exact area: each new pixel is the mean of the rectangle that it covers."""

from functools import lru_cache

import numpy as np
from scipy import sparse

_BAND_VALUES = 1 << 17  # a band of rows this large stays in the L2 cache as float32


def downscaled_size(width: int, height: int, factor: float) -> tuple[int, int]:
    """Halves round to even."""
    return round(width / factor), round(height / factor)


def resize_area(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resizes uint8 [H, W] or [H, W, C]. The result is C-contiguous, and may be `pixels`."""
    old_height, old_width = pixels.shape[:2]
    if (old_width, old_height) == (width, height):
        return np.ascontiguousarray(pixels)
    rows = pixels.reshape(old_height, -1)
    channels = rows.shape[1] // old_width
    across = _column_weights(old_width, width, channels)
    result = np.empty((height, width * channels), np.uint8)
    for source, target, down in _row_bands(old_height, height, rows.shape[1]):
        shorter = down @ rows[source].astype(np.float32)
        means = across @ shorter.T
        result[target] = np.rint(means, out=means).astype(np.uint8).T
    return result.reshape(height, width, *pixels.shape[2:])


def _weights(old: int, new: int) -> sparse.csr_array:
    """[new, old]: the share that each old pixel has in each new one."""
    # On a line of old * new units, the edges of both grids are whole numbers.
    edges = np.union1d(np.arange(old + 1) * new, np.arange(new + 1) * old)
    shares = (np.diff(edges) / old).astype(np.float32)
    return sparse.csr_array((shares, (edges[:-1] // old, edges[:-1] // new)), shape=(new, old))


@lru_cache(maxsize=32)
def _column_weights(old: int, new: int, channels: int) -> sparse.csr_array:
    per_channel = sparse.eye_array(channels, dtype=np.float32)  # pyright: ignore[reportArgumentType]
    return sparse.csr_array(sparse.kron(_weights(old, new), per_channel, format="csr"))


@lru_cache(maxsize=32)
def _row_bands(old: int, new: int, row_values: int) -> list[tuple[slice, slice, sparse.csr_array]]:
    """Old rows, the new rows that they make, and the weights between them."""
    weights = _weights(old, new)
    step = max(16, _BAND_VALUES * new // (old * row_values))  # fewer would not fill a vector
    bands = []
    for start in range(0, new, step):
        target = slice(start, min(start + step, new))
        source = slice(start * old // new, -(-target.stop * old // new))
        bands.append((source, target, weights[target, source]))
    return bands
