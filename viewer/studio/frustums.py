"""Cameras as wire pyramids. All go in one mesh, because thousands of nodes would stall the page."""

from collections.abc import Sequence

import numpy as np
import viser

from ...splat.camera import Camera
from .page import Page

DEEPEST = 0.1  # of the subject's radius
CROWD = 32  # more cameras than this are drawn smaller
REACH = 0.02  # of the picture's height: a click this near to a pyramid hits it
# Point 0 is the apex, 1 to 4 are the corners, and 5 is a gable that marks the top.
_OUTLINE = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0.5, -0.3)])
_EDGES = [0, 1, 0, 2, 0, 3, 0, 4, 1, 2, 2, 3, 3, 4, 4, 1, 1, 5, 5, 2]

Color = tuple[int, int, int]


def frustum_edges(cameras: Sequence[Camera], radius: float) -> np.ndarray:
    """Returns the wireframes [cameras, edges, 2, 3], in the scene's coordinates."""
    pyramids, depth = [], DEEPEST * radius * min(1, CROWD / len(cameras)) ** 0.5
    for camera in cameras:
        rays = camera.rays(_OUTLINE * (camera.width, camera.height))
        rays *= depth / max(1, np.linalg.norm(rays[1] - rays[3]) / 2)
        pyramids.append(camera.position + np.concatenate([np.zeros((1, 3)), rays])[_EDGES])
    return np.reshape(pyramids, (len(cameras), -1, 2, 3))


def add_lines(
    page: Page, name: str, edges: np.ndarray, colors: Color | np.ndarray
) -> viser.LineSegmentsHandle:
    """Draws `edges` [..., 2, 3], which are in the scene's coordinates. Lines of the same name are
    replaced."""
    points = page.world.points(edges).reshape(-1, 2, 3).astype(np.float32)
    linear = (255 * (np.asarray(colors) / 255) ** 2.2).astype(np.uint8)  # as viser's lines take it
    return page.scene.add_line_segments(
        name, points, linear, thickness=1.5, thickness_units="screen"
    )


def clicked_frustum(edges: np.ndarray, viewer: Camera, x: float, y: float) -> int | None:
    """Returns the frustum that a click hits. `x` and `y` are shares of the picture's sides."""
    pixels, depths = viewer.project(edges.reshape(len(edges), -1, 3))
    offsets = pixels - (x * viewer.width, y * viewer.height)
    reach = REACH * viewer.height
    around = (offsets.min(1) < reach).all(1) & (offsets.max(1) > -reach).all(1)
    hit = np.flatnonzero(around & (depths > 0).all(1))
    if not len(hit):
        return None
    return int(hit[np.linalg.norm(offsets[hit].mean(1), axis=1).argmin()])
