from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tilesplat.splat.transform import axis_signs, transformed

from support.scene_files import cameras_around, cloud, covariances, pictures

TURN = Rotation.from_rotvec([0.4, -1.1, 2]).as_matrix()


@pytest.mark.parametrize("linear", [TURN, 40 * TURN, -0.1 * TURN, axis_signs("RUF")])
def test_moved_scene_looks_the_same_from_its_moved_home(linear):
    scene = cloud(200, 4)
    scene = replace(scene, home=cameras_around(scene)[0])
    moved = transformed(scene, linear, (1, -2, 3))
    difference = pictures(moved, [moved.home]) - pictures(scene, [scene.home])
    assert difference.abs().mean() < 1e-5


def test_uneven_stretch_gives_the_exact_covariances():
    scene, linear = cloud(50, 0), TURN @ np.array([[3, 1, 0], [0, -1, 0], [0, 0, 0.2]])
    expected = linear @ covariances(scene).numpy() @ linear.T
    np.testing.assert_allclose(covariances(transformed(scene, linear)), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("axes", "negated"),
    [("LDF", [2, 3, 6, 9, 12, 14]), ("RUB", [0, 1, 3, 6, 8, 10, 11, 13]), ("LUF", range(0, 15, 2))],
)
def test_change_of_axes_only_flips_signs(axes, negated):
    scene, signs = cloud(3, 3), torch.ones(16, 1)
    signs[1:][list(negated)] = -1
    assert torch.equal(transformed(scene, axis_signs(axes)).sh, scene.sh * signs)
