"""A mesh's connectivity. A side, or half-edge, is one face's use of an edge."""

from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .records import Polygons

# A face is degenerate if it is thinner than this, for its length: float32 cannot tell its normal.
THINNEST = 1e-7


def labels(count: int, these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """Returns each node's connected component, [count], where `these[i]` is linked to
    `those[i]`."""
    links = coo_array((np.ones(len(these), bool), (these, those)), (count, count))
    return connected_components(links, directed=False)[1]


def first_alike(rows: np.ndarray) -> np.ndarray:
    """Returns, for each row, the index of the first row that equals it."""
    order = np.lexsort(rows.T)
    fresh = np.ones(len(rows), bool)
    fresh[1:] = (rows[order[1:]] != rows[order[:-1]]).any(1)
    firsts = np.empty(len(rows), np.int64)
    firsts[order] = order[fresh][np.cumsum(fresh) - 1]
    return firsts


def following(sizes: np.ndarray) -> np.ndarray:
    """Returns, for each corner, the index of the next corner of its face."""
    ends, after = np.cumsum(sizes), np.arange(1, sizes.sum() + 1)
    after[ends[sizes > 0] - 1] = (ends - sizes)[sizes > 0]
    return after


def degenerate_faces(mesh: Polygons, thinnest: float = THINNEST) -> np.ndarray:
    """Returns a mask [F] of the faces with no area, or with two corners in a row at one place."""
    count, sizes = len(mesh.sizes), mesh.sizes
    owners, after = np.repeat(np.arange(count), sizes), following(sizes)
    points = mesh.vertices[mesh.corners]
    points -= points[(np.cumsum(sizes) - sizes)[owners]]
    crossed = np.cross(points, points[after])
    areas = np.linalg.norm([np.bincount(owners, part, count) for part in crossed.T], axis=0) / 2
    lengths = np.linalg.norm(points[after] - points, axis=1)
    perimeters, repeats = (np.bincount(owners, each, count) for each in (lengths, lengths == 0))
    return (areas <= thinnest * perimeters**2 / 8) | (repeats > 0)


class Topology:
    """The edges and adjacency of faces that have three or more corners, no two in a row alike. A
    side has the number of the corner that it starts at."""

    def __init__(self, corners: np.ndarray, sizes: np.ndarray) -> None:
        self.corners, self.face_count = corners, len(sizes)
        self.faces = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)  # of each side
        self.after = following(sizes)
        self.ends = corners[self.after]
        low, high = np.minimum(corners, self.ends), np.maximum(corners, self.ends)
        keys = low.astype(np.int64) << 32 | high
        self._order = np.argsort(keys)
        self._fresh = np.diff(keys[self._order], prepend=-1) != 0
        self.edges = np.empty(len(keys), np.int32)  # of each side
        self.edges[self._order] = np.cumsum(self._fresh) - 1
        self.uses = np.bincount(self.edges)  # of each edge: its sides

    @staticmethod
    def of_triangles(faces: np.ndarray) -> "Topology":
        return Topology(faces.ravel(), np.full(len(faces), 3))

    @cached_property
    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of sides on one edge. An edge with n sides has a chain of n - 1 pairs."""
        later = np.flatnonzero(~self._fresh)
        return self._order[later - 1], self._order[later]

    @cached_property
    def boundary(self) -> np.ndarray:
        """The sides that are alone on their edge."""
        return np.flatnonzero(self.uses[self.edges] == 1)

    def components(self) -> np.ndarray:
        """Returns each face's component, [F]. Faces that share an edge are in the same one."""
        these, those = self.neighbours
        return labels(self.face_count, self.faces[these], self.faces[those])

    def fans(self, passable: np.ndarray | None = None) -> np.ndarray:
        """Returns each corner's fan. The corners of one vertex are in the same fan if edges lead
        between them.

        `passable` tells, for each edge, whether it leads anywhere.
        """
        these, those = self.neighbours
        if passable is not None:
            chosen = passable[self.edges[these]]
            these, those = these[chosen], those[chosen]
        along = self.corners[these] == self.corners[those]
        at_start = np.where(along, those, self.after[those])
        at_end = np.where(along, self.after[those], those)
        links = np.concatenate([these, self.after[these]]), np.concatenate([at_start, at_end])
        return labels(len(self.corners), *links)
