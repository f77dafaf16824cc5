"""Small meshes whose every property is known."""

import numpy as np

from tilesplat.splat.mesh.records import Mesh, Polygons

CUBE_VERTICES = np.array([(x, y, z) for x in (0, 1) for y in (0, 1) for z in (0, 1)], float)
CUBE_QUADS = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]


def polygons(vertices, faces):
    corners = np.array([corner for face in faces for corner in face], int)
    return Polygons(np.array(vertices, float), corners, np.array([len(face) for face in faces]))


def cube(centre=(0.5, 0.5, 0.5), side=1.0, color=None):
    """Of twelve triangles. Each corner has a colour of its own, unless one is given."""
    colors = 0.1 + 0.7 * CUBE_VERTICES if color is None else np.tile(color, (8, 1))
    faces = polygons(CUBE_VERTICES, CUBE_QUADS).triangles().faces
    return Mesh((CUBE_VERTICES - 0.5) * side + centre, faces, colors.astype(np.float32))
