"""The triangle rasterizer, against rays that are cast at every face."""

import numpy as np
import pytest

from tilesplat.raster.cpu.triangles import draw_triangles

LENS = np.array([[30.0, 0, 20.5, 0], [0, 28, 14, 0], [0, 0, 1, 0]])
SIZE, NEAR = (43, 29), 0.2


def cast(vertices, faces):
    """Each pixel's face, depth and weights."""
    y, x = np.indices(SIZE[::-1]) + 0.5
    rays = np.stack([x, y, np.ones_like(x)], -1) @ np.linalg.inv(LENS[:, :3]).T
    shares = np.einsum("fij,hwj->hwfi", np.linalg.inv(vertices[faces].transpose(0, 2, 1)), rays)
    depths = 1 / shares.sum(-1)
    depths[(shares < 0).any(-1) | (depths < NEAR)] = np.inf
    nearest, depth = depths.argmin(-1), depths.min(-1)
    weights = np.take_along_axis(shares, nearest[..., None, None], 2)[:, :, 0]
    depth[np.isinf(depth)] = 0
    return np.where(depth > 0, nearest, -1), depth, weights * depth[..., None]


@pytest.mark.parametrize("seed", range(6))
def test_random_faces_on_all_sides_of_the_camera_are_what_rays_hit(seed):
    random = np.random.default_rng(seed)
    corners = random.normal((0, 0, 1), 1.2, (40, 1, 3)) + random.normal(0, 0.5, (40, 3, 3))
    vertices = corners.reshape(-1, 3).astype(np.float32).astype(float)
    faces = np.arange(120).reshape(-1, 3)
    drawn, (nearest, depths, weights) = (
        draw_triangles(vertices, faces, LENS, SIZE, NEAR),
        cast(vertices, faces),
    )
    assert len(np.unique(nearest)) > 2
    assert np.array_equal(drawn.faces, nearest)
    assert np.allclose(drawn.depths, depths, rtol=1e-5)
    assert np.allclose(drawn.weights, weights, atol=1e-5)


def test_no_pixel_falls_between_faces_whose_edges_pass_through_pixel_centres():
    y, x = np.indices((33, 47)).reshape(2, -1) - 1.5
    vertices = np.stack([(x - 20.5) / 30, (y - 14) / 28, np.ones_like(x)], 1) * 3
    first = (47 * np.arange(32)[:, None] + np.arange(46)).reshape(-1, 1)
    faces = np.concatenate([first + np.array(steps) for steps in ((0, 1, 48), (0, 48, 47))])
    assert (draw_triangles(vertices, faces, LENS, SIZE, NEAR).faces >= 0).all()


def test_faces_that_make_no_sense_are_left_out():
    vertices = np.array([[-9, -9, 2], [9, -9, 2], [0, 9, 2], [np.nan, 0, 1], [np.inf, 0, 1]])
    faces = np.array([[0, 1, 5], [0, -1, 2], [0, 1, 3], [0, 1, 4], [0, 0, 1], [0, 1, 2]])
    assert (draw_triangles(vertices, faces, LENS, SIZE, NEAR).faces == 5).all()
