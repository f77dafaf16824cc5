import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from tilesplat.raster.cpu.machine import instruction_sets, make_machine
from tilesplat.splat.backends.cpu import _native
from tilesplat.splat.backends.losses.photometric import (
    mask_weights,
    photo_over,
    photometric_loss,
    ssim_map,
)


def test_ssim_follows_its_definition():
    x, y = np.random.default_rng(0).random((2, 23, 31, 3))

    def mean(picture):
        return gaussian_filter(picture, 1.5, mode="constant", radius=5, axes=(0, 1))

    light = (2 * mean(x) * mean(y) + 1e-4) / (mean(x) ** 2 + mean(y) ** 2 + 1e-4)
    variances = mean(x * x) - mean(x) ** 2 + mean(y * y) - mean(y) ** 2
    contrast = (2 * (mean(x * y) - mean(x) * mean(y)) + 9e-4) / (variances + 9e-4)
    np.testing.assert_allclose(ssim_map(torch.tensor(x), torch.tensor(y)), light * contrast)


@pytest.mark.parametrize("simd", instruction_sets())
@pytest.mark.parametrize("size", [(1, 1), (7, 3), (16, 16), (33, 12), (61, 250)])
@pytest.mark.parametrize(("channels", "masked"), [(3, False), (4, True)])
def test_the_native_loss_and_its_gradient_match_autograd(simd, size, channels, masked):
    random, (width, height) = np.random.default_rng(1), size
    image = random.random((3, height, width), np.float32) * 1.2
    pixels = random.integers(0, 256, (height, width, channels), np.uint8)
    mask = (random.random((height, width)) > 0.2) * np.uint8(255) if masked else None
    background, gradient = np.array([0.1, 0.5, 0.9], np.float32), np.full_like(image, np.nan)
    loss = _native.loss(make_machine(simd), image, pixels, mask, background, 0.3, gradient)

    planes = torch.tensor(image, dtype=torch.float64, requires_grad=True)
    drawn = planes.permute(1, 2, 0)
    photo = photo_over(pixels, background.tolist())
    expected = photometric_loss(drawn, photo, mask_weights(mask, drawn), 0.3)
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-4, abs=1e-7)
    assert np.linalg.norm(gradient - planes.grad.numpy()) <= 1e-4 * planes.grad.norm()
    if masked:
        assert not gradient[:, mask == 0].any()
