import numpy as np
import pytest

from tilesplat.splat.datasets.images.views import resize_area


def shares(old, new):
    """Cuts each old pixel into `new` slivers, and averages `old` slivers at a time."""
    return np.eye(old).repeat(new, axis=0).reshape(new, old, old).mean(axis=1)


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((30, 40, 3), (20, 15)),
        ((31, 47, 4), (20, 13)),
        ((31, 47), (46, 31)),
        ((5, 7, 1), (1, 1)),
        ((6, 5, 3), (13, 7)),
        ((211, 260, 4), (97, 150)),
    ],
)
def test_resize_matches_a_brute_force_area_average(shape, size):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)[::-1]
    down, across = shares(shape[0], size[1]), shares(shape[1], size[0])
    expected = np.einsum("yh,xw,hw...->yx...", down, across, pixels, optimize=True)
    result = resize_area(pixels, *size)
    assert result.dtype == np.uint8 and result.flags.c_contiguous
    assert result.shape == expected.shape
    assert np.abs(result - expected).max() <= 0.501


def test_white_stays_white():
    assert (resize_area(np.full((533, 800), 255, np.uint8), 97, 61) == 255).all()
