"""The 256 numbers that best stand for many: weighted k-means in one dimension."""

import numpy as np

_SIZE = 256
_BINS_PER_UNIT = 2048  # of asinh(value), which is even near zero and still bounds the wildest
_WIDEST = 0.1  # that one value may claim: the gap to an outlier needs no levels
_ROUNDS = 20
_EVEN_SHARE = 0.05  # of the weight, so that what shows little from afar is still sound close up


def fit_codebook(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For values [N, K] and weights [N]: the rising codebook [256], and indices [N, K] into it."""
    if not values.size:
        return np.zeros(_SIZE, np.float32), np.zeros(values.shape, np.uint8)
    bins = np.rint(np.arcsinh(values) * _BINS_PER_UNIT).astype(np.intp).ravel()
    bins -= bins.min()
    each = (weights + _EVEN_SHARE * weights.mean()).repeat(values.shape[1])
    masses = np.bincount(bins, each)
    used = np.flatnonzero(masses)
    points = np.bincount(bins, each * values.ravel())[used] / masses[used]
    levels = points if len(points) <= _SIZE else _levels(points, masses[used])
    nearest = np.zeros(len(masses), np.uint8)
    nearest[used] = _nearest(levels, points)
    codebook = np.pad(levels, (0, _SIZE - len(levels)), "edge")
    return codebook.astype(np.float32), nearest[bins].reshape(values.shape)


def _levels(points: np.ndarray, masses: np.ndarray) -> np.ndarray:
    # Levels are best spaced as the cube root of the density. Lloyd's rounds would take very long
    # to get there from elsewhere. Both ends get a level, which a lone outlier then keeps.
    widths = np.minimum(np.gradient(points), _WIDEST)
    shares = np.cbrt(masses * widths**2).cumsum()
    levels = np.interp(np.linspace(shares[0], shares[-1], _SIZE), shares, points)
    for _ in range(_ROUNDS):
        cells = _nearest(levels, points)
        totals = np.bincount(cells, masses, _SIZE)
        np.divide(np.bincount(cells, masses * points, _SIZE), totals, out=levels, where=totals > 0)
    return levels


def _nearest(levels: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, points)
