"""Rasterizes opaque triangles with a depth buffer, as a game engine does."""

from dataclasses import dataclass

import numpy as np

from . import _native
from .machine import default_machine


@dataclass(frozen=True, eq=False)
class Fragments:
    """The nearest triangle at each pixel's centre."""

    faces: np.ndarray  # [H, W] int32, or -1
    weights: np.ndarray  # [H, W, 3] of the face's corners, or zeros
    depths: np.ndarray  # [H, W]: camera z, or 0


def draw_triangles(
    vertices: np.ndarray,
    faces: np.ndarray,
    projection: np.ndarray,
    size: tuple[int, int],
    near_plane: float,
) -> Fragments:
    """`projection` [3, 4] is the intrinsics times the pose, and `size` is width and height."""
    shape = size[::-1]
    out = np.empty(shape, np.int32), np.empty((*shape, 3), np.float32), np.empty(shape, np.float32)
    _native.draw_triangles(
        default_machine(),
        np.ascontiguousarray(vertices, np.float32),
        np.ascontiguousarray(faces, np.int32),
        np.ascontiguousarray(projection, np.float64),
        near_plane,
        *out,
    )
    return Fragments(*out)
