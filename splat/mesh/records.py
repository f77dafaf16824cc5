"""A mesh of triangles, and one of any polygons, as a file may hold."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from ..gaussians import Vector


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles, with an optional colour at each vertex."""

    vertices: np.ndarray  # [V, 3] float64, relative to `origin`
    faces: np.ndarray  # [F, 3], anticlockwise from outside
    colors: np.ndarray | None = None  # [V, 3] float32, sRGB in 0..1
    blends_linear: bool = False  # whether colours mix across a face as light does, as in glTF
    _: KW_ONLY
    origin: Vector = (0.0, 0.0, 0.0)  # add it to `vertices` to get the capture's coordinates
    up: Vector = (0.0, 1.0, 0.0)
    up_is_exact: bool = False  # if not, a GLB takes a nearby axis for it

    def moved(self, offset: np.ndarray) -> "Mesh":
        return replace(self, vertices=self.vertices + offset)

    def with_faces(self, faces: np.ndarray) -> "Mesh":
        """Returns a mesh of these faces, without the vertices that they do not use."""
        used = np.zeros(len(self.vertices), bool)
        used[faces] = True
        numbers = (np.cumsum(used) - 1).astype(np.int32)
        colors = None if self.colors is None else self.colors[used]
        return replace(self, vertices=self.vertices[used], faces=numbers[faces], colors=colors)

    def area_vectors(self) -> np.ndarray:
        """Returns each face's normal times its area, [F, 3]."""
        a, b, c = (self.vertices[corner] for corner in self.faces.T)
        return np.cross(b - a, c - a) / 2

    def face_normals(self) -> np.ndarray:
        return _unit(self.area_vectors())

    def vertex_normals(self) -> np.ndarray:
        areas, corners = self.area_vectors().repeat(3, axis=0), self.faces.ravel()
        return _unit(np.stack([np.bincount(corners, a, len(self.vertices)) for a in areas.T], 1))

    def polygons(self) -> "Polygons":
        sizes = np.full(len(self.faces), 3)
        return Polygons(self.vertices, self.faces.ravel(), sizes, self.colors, self.blends_linear)


@dataclass(frozen=True, eq=False)
class Polygons:
    """A mesh whose faces have any number of corners. Fields that `Mesh` also has mean the same."""

    vertices: np.ndarray
    corners: np.ndarray  # the vertices of every face in turn
    sizes: np.ndarray  # [F]: how many each face has
    colors: np.ndarray | None = None
    blends_linear: bool = False

    def triangles(self) -> Mesh:
        """Triangulates each face as a fan about its first corner."""
        fans = np.maximum(self.sizes - 2, 0)
        firsts = np.repeat(np.cumsum(self.sizes) - self.sizes, fans)
        steps = np.arange(len(firsts)) - np.repeat(np.cumsum(fans) - fans, fans)
        faces = self.corners[np.stack([firsts, firsts + steps + 1, firsts + steps + 2], 1)]
        return Mesh(self.vertices, faces.astype(np.int32), self.colors, self.blends_linear)


def _unit(vectors: np.ndarray) -> np.ndarray:
    """Normalises vectors. A zero vector becomes +z."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.divide(vectors, lengths, np.zeros_like(vectors) + np.eye(3)[2], where=lengths > 0)
