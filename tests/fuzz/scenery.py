"""Scenes and cameras to start from, and what must be possible with those that load."""

from dataclasses import replace

import numpy as np
import torch

from tilesplat.splat import Gaussians
from tilesplat.splat.backends.registry import get_backend
from tilesplat.splat.rendering.framing import frame_scene, look_at, orbit
from tilesplat.splat.rendering.renderer import Renderer

from . import harms
from support.scene_files import TENSORS

HOME = look_at((1, -2, -3), (0, 0, 0), (0, -1, 0), width=24, height=18)
DETAILS = {"origin": (5e5, 6.0, 7.0), "up": (0.0, 0.6, 0.8), "background": (0.5, 0.25, 1.0)}
DETAILS |= {"home": HOME, "antialiased": True}
COUNTS = 0, 1, 2, 3, 15, 16, 17, 40, 101, 255, 257  # around the sizes of blocks and groups


def scene_arrays(noise, count, degree):
    """In the order of `Gaussians`."""
    shapes = (3,), (4,), (3,), (), ((degree + 1) ** 2, 3)
    arrays = [noise.normal(size=(count, *shape)).astype(np.float32) for shape in shapes]
    arrays[2] -= 2.5
    arrays[4][:, 1:] *= 0.2
    return arrays


def harmed(arrays, random):
    arrays = list(arrays)
    for _ in range(random.choice([0, 1, 1, 1, 2, 3, 6])):
        index = random.randrange(len(arrays))
        arrays[index] = harms.in_array(arrays[index], random)
    return arrays


def scene_of(arrays):
    return Gaussians(*map(torch.from_numpy, arrays))


def hostile_scene(random, counts=COUNTS):
    noise = np.random.default_rng(random.getrandbits(32))
    scene = scene_of(
        harmed(scene_arrays(noise, random.choice(counts), random.randrange(5)), random)
    )
    return replace(scene, **DETAILS) if random.random() < 0.3 else scene


def assert_finite(*values):
    for value in values:
        assert np.isfinite(np.asarray(value, np.float64)).all(), value


def assert_usable_camera(camera):
    assert_finite(camera.world_to_camera, camera.intrinsics, camera.position)
    assert min(camera.width, camera.height) >= 1 and min(camera.fx, camera.fy) > 0, camera


def assert_sound(scene):
    assert_finite(*(getattr(scene, name) for name in TENSORS), scene.origin, scene.background)
    assert scene.quats.any(1).all()
    assert_finite(scene.up or 0)
    if scene.home:
        assert_usable_camera(scene.home)


def show(scene, backend=None):
    """As the viewers and render-scene do."""
    framing = frame_scene(scene)
    assert_finite(framing.centre, framing.radius, framing.up, framing.near_plane)
    for camera in framing.home, *orbit(framing, 1):
        assert_usable_camera(camera)
    renderer = Renderer(scene, backend or get_backend("cpu"), framing.near_plane)
    layers = renderer.draw(framing.home.resized(21, 13), depth=True)
    assert ((layers.transmittance >= 0) & (layers.transmittance <= 1)).all()
    return layers
