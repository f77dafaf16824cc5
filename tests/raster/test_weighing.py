"""The squared blending weights, against pictures of one Gaussian at a time."""

import numpy as np
import pytest
import torch

from tilesplat.raster.backends import render
from tilesplat.raster.cpu.weighing import Weigher
from tilesplat.raster.records import Options, Splats
from tilesplat.raster.reference import ReferenceProjection

from support.scene_files import cameras_around, cloud


def weights_of(scene, camera, options):
    tensors = scene.means, scene.quats, scene.scales, scene.opacities
    weigher = Weigher(*(tensor.numpy() for tensor in tensors))
    return weigher.weights(camera.floats(options), camera.width, camera.height)


def test_each_gaussian_s_share_of_each_pixel_is_squared_and_summed():
    scene = cloud(70, 0)
    scene.log_scales.add_(1.5)
    camera = cameras_around(scene, 75, 41)[0]
    splats = Splats(scene.means, scene.quats, scene.scales, scene.opacities, torch.eye(70)[None])
    shares = render(
        splats, camera.views(), Options(), torch.zeros(1, 70), ReferenceProjection
    ).color
    expected = shares.square().sum((0, 1, 2)).numpy()
    assert np.allclose(weights_of(scene, camera, Options()), expected, rtol=1e-3, atol=1e-6)


def test_a_small_antialiased_view_weighs_as_a_large_one():
    scene = cloud(30, 0)
    cameras = [cameras_around(scene, side, side)[0] for side in (30, 600)]
    small, large = (
        weights_of(scene, c, Options(antialiased=True)).sum() / c.width**2 for c in cameras
    )
    assert small == pytest.approx(large, rel=0.1)
