from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from tilesplat.scripts.bench.generated_scene import generated_scene, orbit
from tilesplat.splat.backends.registry import get_backend
from tilesplat.splat.rendering.renderer import Renderer
from tilesplat.viewer.pictures import to_bytes
from tilesplat.viewer.studio.adaptive import FEWEST_GAUSSIANS, worth_drawing


@pytest.fixture(scope="module")
def scene():
    return generated_scene(FEWEST_GAUSSIANS)


def test_a_thinned_small_frame_is_closer_to_the_full_one(scene):
    renderer, [camera] = Renderer(scene, get_backend("cpu")), orbit(1, 640, 384)
    small = camera.resized(80, 48)
    wanted = np.asarray(Image.fromarray(to_bytes(renderer.draw(camera).color)).reduce(8), float)
    plain = to_bytes(renderer.draw(small).color)
    renderer.show_only(kept := worth_drawing(renderer, small))
    thinned = to_bytes(renderer.draw(small).color)
    assert kept.float().mean() < 0.7
    assert np.abs(thinned - wanted).mean() < np.abs(plain - wanted).mean()


def test_more_pixels_only_add_gaussians_and_none_as_wide_as_a_pixel_is_left_out(scene):
    renderer, [camera] = Renderer(scene, get_backend("cpu")), orbit(1, 160, 96)
    few, many = (worth_drawing(renderer, c) for c in (camera, camera.resized(320, 192)))
    assert many[few].all() and many.sum() > few.sum()
    distances = (scene.means - torch.tensor(camera.position)).norm(dim=1)
    wide = scene.scales.median(1).values * camera.fx / distances > 0.6
    assert wide.any() and few[wide].all()


def test_an_antialiased_scene_is_left_whole(scene):
    renderer = Renderer(replace(scene, antialiased=True), get_backend("cpu"))
    assert worth_drawing(renderer, orbit(1, 80, 48)[0]) is None
