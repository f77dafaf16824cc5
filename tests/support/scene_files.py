"""Scenes to put through the file formats, and ways to compare what comes back."""

import struct
import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from tilesplat.codec import SceneWarning, read_scene, write_scene
from tilesplat.raster.reference import rotation_matrices
from tilesplat.splat import Camera, Gaussians, InputError
from tilesplat.splat.backends.registry import get_backend
from tilesplat.splat.rendering.renderer import Renderer

TENSORS = ("means", "quats", "log_scales", "logit_opacities", "sh")


def cloud(count, degree, seed=0):
    """Gaussians in a unit cube, with values that every format can hold."""
    generator = torch.Generator().manual_seed(seed)

    def uniform(low, high, *shape):
        return low + (high - low) * torch.rand(count, *shape, generator=generator)

    sh = torch.cat([uniform(-1.5, 1.5, 1, 3), uniform(-0.3, 0.3, (degree + 1) ** 2 - 1, 3)], 1)
    return Gaussians(uniform(-1, 1, 3), uniform(-2, 2, 4), uniform(-4, -2, 3), uniform(-2, 3), sh)


def landscape(count=3000, degree=3):
    """A shiny ball under a sky that is 10 to 1,000 times as far away."""
    scene = cloud(count, degree)
    distances = torch.ones(count, 1)
    distances[: count // 5] = torch.logspace(1, 3, count // 5)[:, None]
    scene.sh[:, 1:] *= 0.4
    means = torch.nn.functional.normalize(scene.means) * distances
    return replace(scene, means=means, log_scales=scene.log_scales - 0.3 + distances.log())


def cameras_around(scene, width=160, height=120):
    """Three oblique views of the bulk."""
    centre = scene.means.median(0).values
    radius = float((scene.means - centre).norm(dim=1).median())
    cameras = []
    for turn in Rotation.from_rotvec([[0.2, 0.4, 0], [-0.3, 2.4, 0.1], [0.5, -1.7, 0.3]]):
        pose = np.eye(4)
        pose[:3, :3] = turn.as_matrix()
        pose[:3, 3] = [0, 0, 3 * radius] - turn.apply(centre.double().numpy().copy())
        cameras.append(Camera(pose, width, width, width / 2, height / 2, width, height))
    return cameras


def pictures(scene, cameras):
    near_plane = 0.01 * np.linalg.norm(cameras[0].position - scene.means.median(0).values.numpy())
    renderer = Renderer(scene, get_backend("cpu"), near_plane)
    return torch.stack([renderer.draw(camera).color.clamp(0, 1) for camera in cameras])


def decibels(actual, expected, cameras=None):
    """The PSNR of the worst view."""
    cameras = cameras or cameras_around(expected)
    wanted = pictures(expected, cameras)
    assert wanted.flatten(1).std(1).min() > 0.02, "there is nothing to see"
    return float(-10 * (pictures(actual, cameras) - wanted).square().mean((1, 2, 3)).max().log10())


def round_trip(path, scene, **options):
    """The scene as it comes back, and the warnings of writing it."""
    with warnings.catch_warnings(record=True, action="error") as caught:
        warnings.simplefilter("always", SceneWarning)
        write_scene(path, scene, **options)
        said = [str(warning.message) for warning in caught]
        return read_scene(path), said


def covariances(scene):
    axes = rotation_matrices(scene.quats.double()) * scene.scales.double()[:, None]
    return axes @ axes.mT


def assert_alike(actual, expected, tolerance, names=("means", "opacities", "sh")):
    """In any order, and whichever of the quaternions with the same effect they have."""
    assert (len(actual), actual.sh_degree) == (len(expected), expected.sh_degree)
    if not len(expected):
        return
    if not torch.allclose(actual.means, expected.means, rtol=1e-4, atol=1e-5):
        order = KDTree(actual.means.numpy()).query(expected.means.numpy())[1]
        actual = actual.select(torch.from_numpy(order))
    for name in names:
        got, wanted = getattr(actual, name), getattr(expected, name)
        torch.testing.assert_close(got, wanted, atol=tolerance, rtol=0, msg=lambda m, n=name: n + m)
    size = covariances(expected).abs().amax((1, 2), keepdim=True)
    assert ((covariances(actual) - covariances(expected)).abs() / size).max() <= 2 * tolerance


def reads_or_is_refused(path):
    """Whether it reads. Any other error, or a warning from a library, fails the test."""
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", SceneWarning)
        try:
            scene = read_scene(path)
        except InputError as error:
            assert error.source == path
            return False
    assert all(getattr(scene, name).isfinite().all() for name in TENSORS)
    return True


def survives_damage(path, file=None, rounds=150, places=None):
    """Changes a few bytes of the scene's file at a time, most often at the first `places`."""
    file, random = file or path, np.random.default_rng(0)
    whole = np.frombuffer(file.read_bytes(), np.uint8)
    places = np.array(places or range(len(whole)))
    for _ in range(rounds):
        damaged = whole.copy()
        hit = places[(random.random(random.integers(1, 4)) ** 2 * len(places)).astype(int)]
        damaged[hit] = random.choice([*b"\0\1\x7f\xff-09", *random.bytes(4)], len(hit))
        file.write_bytes(damaged.tobytes())
        reads_or_is_refused(path)


def altered_documents(document):
    """Copies of parsed JSON, each with one value missing, or replaced by an awkward one."""
    is_object = isinstance(document, dict)
    for key in document if is_object else range(min(len(document), 2)):
        value = document[key]
        changes = [None, -1, 0, 10**12, 1e300, "x", []]
        if isinstance(value, dict | list):
            changes = [None, [], *altered_documents(value)]
        for change in changes:
            (copy := document.copy())[key] = change
            yield copy
        del (copy := document.copy())[key]
        yield copy


def assert_refused_cheaply(path, words):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=words):
            read_scene(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 23
    finally:
        tracemalloc.stop()


def write_ksplat(path, level):
    """Two sections of degree 2, each with a full bucket of two Gaussians and a partial one."""
    header = struct.pack("<BB2xI8xIH14xff", 0, 1, 2, 6, level, -1, 255 / 64 - 1).ljust(4096, b"\0")
    buckets = (2, 2, 4.0, 12, 1000, 1, 1) if level else (0,) * 7
    section = struct.pack("<4IfH2xI4x2IH", 3, 3, *buckets, 2).ljust(1024, b"\0")
    body = struct.pack("<I6f", 1, *[10] * 3, *[20] * 3) if level else b""
    for centre in (10, 10, 20):
        position = (1500, 1000, 500) if level else (centre + 1, centre, centre - 1)
        sh = range(24) if level == 2 else [n / 64 - 1 for n in range(24)]
        layout = ("<3f7f4B24f", "<3H7e4B24e", "<3H7e4B24B")[level]
        body += struct.pack(layout, *position, 1, 2, 4, 0.5, -0.5, 0.5, 0.5, 9, 99, 199, 51, *sh)
    path.write_bytes(header + 2 * section + 2 * body)
    return path
