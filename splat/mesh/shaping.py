"""Cropping, smoothing and simplifying a mesh that has no colours yet."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array, csr_array

from .records import Mesh
from .toolkit import load_open3d

SMOOTHING_ROUNDS = 4
TAUBIN_STEPS = 0.6, -0.63  # out again by a little more than in, so that nothing shrinks


def cropped(mesh: Mesh, points: np.ndarray, bounds: np.ndarray) -> Mesh:
    """The faces with a corner inside `bounds` [2, 3], were the vertices at `points`."""
    inside = ((points >= bounds[0]) & (points <= bounds[1])).all(1)
    return mesh.with_faces(mesh.faces[inside[mesh.faces].any(1)])


def smoothed(mesh: Mesh) -> Mesh:
    """Takes out ripples a few faces wide (Taubin, 1995)."""
    count, starts, ends = len(mesh.vertices), mesh.faces.ravel(), mesh.faces[:, [1, 2, 0]].ravel()
    links = csr_array(coo_array((np.ones(len(starts), np.float32), (starts, ends)), (count, count)))
    links = links + links.T
    totals, vertices = links.sum(1)[:, None], mesh.vertices.astype(np.float32)
    for step in TAUBIN_STEPS * SMOOTHING_ROUNDS:
        vertices += step * (links @ vertices / totals - vertices)
    return replace(mesh, vertices=vertices.astype(np.float64))


def simplified(mesh: Mesh, most_faces: int) -> Mesh:
    """By Open3D's quadric edge collapses (Garland and Heckbert, 1997)."""
    if len(mesh.faces) <= most_faces:
        return mesh
    open3d = load_open3d()
    whole = open3d.geometry.TriangleMesh(
        open3d.utility.Vector3dVector(mesh.vertices),
        open3d.utility.Vector3iVector(mesh.faces.astype(np.int32)),
    )
    fewer = whole.simplify_quadric_decimation(most_faces)
    mesh = Mesh(np.array(fewer.vertices), np.array(fewer.triangles))
    if len(mesh.faces) > most_faces:  # no collapse was left that turns no face over
        areas = np.linalg.norm(mesh.area_vectors(), axis=1)
        return mesh.with_faces(mesh.faces[np.sort(np.argsort(-areas)[:most_faces])])
    return mesh
