"""Cleaning up a mesh that has no colours yet: cropping, smoothing, simplifying and repairing it."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array, csr_array

from .open3d_loader import load_open3d
from .records import Mesh
from .topology import Topology, degenerate_faces, first_alike, labels

SMOOTHING_ROUNDS = 4
TAUBIN_STEPS = 0.6, -0.63  # out again by a little more than in, so that nothing shrinks

THINNEST = 1e-3  # of a face's length: well clear of any reader's test for a degenerate one
NUDGE = 0.05  # of the way to its neighbours: how far a vertex moves to get clear
GENTLE_ROUNDS = 6  # after these, faces that are still at fault are removed


def cropped(mesh: Mesh, points: np.ndarray, bounds: np.ndarray) -> Mesh:
    """Keeps the faces with a corner inside `bounds` [2, 3]. `points` are the vertices in the
    coordinates of the bounds."""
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
    """Simplifies with Open3D's quadric edge collapses (Garland and Heckbert, 1997)."""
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


def without_floaters(mesh: Mesh, least_faces: int) -> Mesh:
    """Drops the parts with fewer faces than that, but never the largest."""
    if not len(mesh.faces):
        return mesh
    parts = Topology.of_triangles(mesh.faces).components()
    sizes = np.bincount(parts)
    return mesh.with_faces(mesh.faces[sizes[parts] >= min(least_faces, sizes.max())])


def with_holes_filled(mesh: Mesh, most_edges: int) -> Mesh:
    """Fills each simple hole of up to `most_edges` edges with a triangle fan. Colours are dropped.

    A scrap's rim would pass for a hole, so floaters go first.
    """
    topology, count = Topology.of_triangles(mesh.faces), len(mesh.vertices)
    starts, ends = topology.corners[topology.boundary], topology.ends[topology.boundary]
    loops = np.unique(labels(count, starts, ends)[starts], return_inverse=True)[1]
    leaving, arriving = (np.bincount(side, minlength=count)[starts] for side in (starts, ends))
    sizes, forks = np.bincount(loops), np.bincount(loops, (leaving != 1) | (arriving != 1))
    middles = _means(loops, mesh.vertices[starts], len(sizes))
    holes = (sizes <= most_edges) & (forks == 0)
    added = np.stack([ends, starts, count + loops], 1)[holes[loops]]
    return Mesh(np.vstack([mesh.vertices, middles]), mesh.faces).with_faces(
        np.vstack([mesh.faces, added])
    )


def made_manifold(mesh: Mesh) -> Mesh:
    """Makes the mesh manifold in float32, even for a reader that welds vertices by position.
    Colours are dropped.

    Sheets that meet at an edge or a point are cut apart. Vertices that coincide or make a face
    degenerate are moved a little, which opens no hole.
    """
    mesh, rounds = mesh.with_faces(_distinct(mesh.faces)), 0
    while len(mesh.faces):
        mesh = _cut_apart(mesh)
        mesh = replace(mesh, vertices=mesh.vertices.astype(np.float32).astype(np.float64))
        topology, firsts = Topology.of_triangles(mesh.faces), first_alike(mesh.vertices)
        torn = _unsound_sides(topology).reshape(-1, 3).any(1)
        crowded = np.bincount(firsts, minlength=len(firsts))[firsts] > 1
        crowded[mesh.faces[degenerate_faces(mesh.polygons(), THINNEST)]] = True
        if not torn.any() and not crowded.any():
            break
        if (rounds := rounds + 1) > GENTLE_ROUNDS:
            torn |= crowded[mesh.faces].any(1)
        else:
            around = _means(
                topology.corners, mesh.vertices[mesh.faces].mean(1).repeat(3, 0), len(firsts)
            )
            step = rounds * NUDGE * crowded[:, None] * (around - mesh.vertices)
            mesh = replace(mesh, vertices=mesh.vertices + step)
        mesh = mesh.with_faces(mesh.faces[~torn])
    return mesh


def _distinct(faces: np.ndarray) -> np.ndarray:
    """Removes faces that repeat a corner, and both of any two faces on the same three vertices."""
    ordered = np.sort(faces, axis=1)
    firsts = first_alike(ordered)
    alone = np.bincount(firsts, minlength=len(faces))[firsts] == 1
    return faces[alone & (np.diff(ordered, axis=1) != 0).all(1)]


def _unsound_sides(topology: Topology) -> np.ndarray:
    """Marks the sides whose edge another face runs along in the same direction."""
    directed = 2 * topology.edges + (topology.corners < topology.ends)
    return np.bincount(directed)[directed] > 1


def _cut_apart(mesh: Mesh) -> Mesh:
    """Splits non-manifold vertices, so that each fan of faces gets a vertex of its own."""
    topology = Topology.of_triangles(mesh.faces)
    crowded = np.bincount(topology.edges, _unsound_sides(topology)) > 0
    fans = topology.fans(~crowded)
    sources = np.empty(fans.max() + 1, np.int64)
    sources[fans] = topology.corners
    return Mesh(mesh.vertices[sources], fans.reshape(-1, 3))


def _means(groups: np.ndarray, points: np.ndarray, count: int) -> np.ndarray:
    sums = np.stack([np.bincount(groups, axis, count) for axis in points.T], 1)
    return sums / np.bincount(groups, minlength=count).clip(1)[:, None]
