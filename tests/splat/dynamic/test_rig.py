"""What the first frame does about the rig: its cameras' colours, and a dome's wall."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tilesplat.splat import Camera, Capture, Gaussians
from tilesplat.splat.backends.parameters import Parameters
from tilesplat.splat.backends.registry import get_backend
from tilesplat.splat.dynamic.color_calibration import color_corrected, estimate_gains
from tilesplat.splat.dynamic.dome import DomeConstraint
from tilesplat.splat.rendering.renderer import Renderer

from support import rig

UP = 0.0, 0.0, 1.0


def capture_with(gains):
    views = [rig.view(index, 0) for index in range(rig.CAMERAS)]
    tinted = [
        replace(view, pixels=np.rint(view.pixels * gain).clip(0, 255).astype(np.uint8))
        for view, gain in zip(views, gains, strict=True)
    ]
    points, colors = rig.seeds()
    return Capture(tuple(tinted), points.astype(np.float32), (255 * colors).astype(np.uint8))


def test_each_cameras_tint_is_found_and_taken_out():
    gains = np.random.default_rng(0).uniform(0.7, 1.3, (rig.CAMERAS, 3))
    gains /= np.median(gains, axis=0)
    capture = capture_with(gains)
    found = estimate_gains(capture, np.random.default_rng(0))
    np.testing.assert_allclose(found, gains, rtol=0.02)
    for index, view in enumerate(capture.views):
        error = color_corrected(view, found[index]).pixels - rig.photo(index, 0).astype(int)
        assert np.abs(error).mean() < 2


def test_cameras_that_agree_are_left_alone():
    capture = capture_with(np.ones((rig.CAMERAS, 3)))
    assert (estimate_gains(capture, np.random.default_rng(0)) == 1).all()


def on_a_sphere(count, seed):
    directions = np.random.default_rng(seed).normal(size=(count, 3))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def looking_in(direction, centre, radius):
    right = np.cross(direction, UP)
    right /= np.linalg.norm(right)
    pose = np.eye(4)
    pose[:3, :3] = right, np.cross(-direction, right), -direction
    pose[:3, 3] = -pose[:3, :3] @ (centre + radius * direction)
    return Camera(pose, 16, 16, 8, 8, 16, 16)


def test_a_domes_wall_does_not_blind_a_camera_that_it_was_not_told_of():
    centre, count = np.array([5.0, -2.0, 1.0]), 3000
    dome = DomeConstraint.of([looking_in(d, centre, 3) for d in on_a_sphere(20, 0)], UP)
    assert dome and dome.radius == pytest.approx(3)
    radii = np.r_[np.full(count - 1, 2.93), 1.0]  # the last is a performer
    means = torch.tensor(centre + on_a_sphere(count, 1) * radii[:, None]).float()
    shape = torch.eye(1, 4).repeat(count, 1), torch.full((count, 3), -2.0)
    parameters = Parameters.of(
        Gaussians(means, *shape, torch.full((count,), 3.0), torch.zeros(count, 1, 3)), 0
    )
    other = looking_in(np.array([0.6, 0, 0.8]), centre, 3)

    def seen_depth():
        return (
            Renderer(parameters.gaussians(), get_backend("cpu"))
            .draw(other, depth=True)
            .depth.median()
        )

    assert seen_depth() < 0.2
    dome.apply(parameters)
    assert seen_depth() > 4 and parameters.gaussians().means[-1].equal(means[-1])


def test_other_rigs_are_no_domes():
    random, zero = np.random.default_rng(0), np.zeros(3)
    ring = [np.array([np.cos(a), np.sin(a), 0]) for a in np.arange(12) / 2]
    assert DomeConstraint.of([looking_in(d, zero, 3) for d in ring], UP) is None
    assert (
        DomeConstraint.of(
            [looking_in(d, zero, random.uniform(2, 4)) for d in on_a_sphere(20, 0)], UP
        )
        is None
    )
    assert (
        DomeConstraint.of([looking_in(d, zero, -3) for d in on_a_sphere(20, 0)], UP) is None
    )  # facing out
