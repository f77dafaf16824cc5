"""Auditing a mesh's geometry: its holes, its non-manifold parts, its winding and its volume."""

from dataclasses import dataclass, replace

import numpy as np

from .records import Polygons
from .topology import Topology, degenerate_faces, first_alike, following, labels


@dataclass(frozen=True)
class Audit:
    """docs/mesh.md defines each field. Vertices at exactly one position count as one."""

    vertices: int
    faces: int
    edges: int
    merged_vertices: int
    unused_vertices: int
    components: int
    largest_component_faces: int
    boundary_edges: int
    boundary_loops: int
    non_manifold_edges: int
    non_manifold_vertices: int
    degenerate_faces: int
    duplicate_faces: int
    misoriented_edges: int
    consistent_winding: bool
    orientable: bool
    watertight: bool
    area: float
    volume: float | None  # of a watertight mesh with consistent winding; negative if inside out


def audit(mesh: Polygons) -> Audit:
    firsts = first_alike(mesh.vertices)
    distinct = int((firsts == np.arange(len(firsts))).sum())
    welded = replace(mesh, corners=firsts[mesh.corners])
    solid = _without_repeats(welded)
    topology = Topology(solid.corners, solid.sizes)
    members = np.bincount(topology.components())

    these, those = topology.neighbours
    shared_by_two = topology.uses[topology.edges[these]] == 2
    these, those = these[shared_by_two], those[shared_by_two]
    along = solid.corners[these] == solid.corners[those]  # two sound faces go opposite ways

    boundary, crowded = len(topology.boundary), int((topology.uses > 2).sum())
    pinched = _pinched_vertices(topology)
    watertight = bool(len(solid.sizes)) and not (boundary or crowded or pinched)
    area, volume = _area_and_volume(solid)
    return Audit(
        vertices=len(firsts),
        faces=len(mesh.sizes),
        edges=len(topology.uses),
        merged_vertices=len(firsts) - distinct,
        unused_vertices=len(firsts) - int(np.count_nonzero(np.bincount(mesh.corners))),
        components=len(members),
        largest_component_faces=int(members.max(initial=0)),
        boundary_edges=boundary,
        boundary_loops=_boundary_loops(topology, len(firsts)),
        non_manifold_edges=crowded,
        non_manifold_vertices=pinched,
        degenerate_faces=int(degenerate_faces(welded).sum()),
        duplicate_faces=_duplicates(solid),
        misoriented_edges=int(along.sum()),
        consistent_winding=not along.any(),
        orientable=not along.any() or _orientable(topology, these, those, along),
        watertight=watertight,
        area=area,
        volume=volume if watertight and not along.any() else None,
    )


def _without_repeats(mesh: Polygons) -> Polygons:
    """Removes corners that repeat the next one, and faces that are left with fewer than three."""
    owners = np.repeat(np.arange(len(mesh.sizes)), mesh.sizes)
    kept = mesh.corners != mesh.corners[following(mesh.sizes)]
    sizes = np.bincount(owners[kept], minlength=len(mesh.sizes))
    return Polygons(mesh.vertices, mesh.corners[kept & (sizes[owners] >= 3)], sizes[sizes >= 3])


def _pinched_vertices(topology: Topology) -> int:
    fans = topology.fans()
    vertex_of_fan = np.zeros(fans.max(initial=-1) + 1, np.int64)
    vertex_of_fan[fans] = topology.corners
    return int((np.bincount(vertex_of_fan) > 1).sum())


def _boundary_loops(topology: Topology, vertex_count: int) -> int:
    """Counts the boundary's independent cycles, so two holes that touch at a vertex count as
    two."""
    starts, ends = topology.corners[topology.boundary], topology.ends[topology.boundary]
    parts = int(labels(vertex_count, starts, ends).max(initial=-1)) + 1
    return len(starts) - vertex_count + parts


def _duplicates(mesh: Polygons) -> int:
    """Counts faces on the same vertices as an earlier one, whatever their winding."""
    starts, found = np.cumsum(mesh.sizes) - mesh.sizes, 0
    for size in np.unique(mesh.sizes):
        faces = np.sort(mesh.corners[starts[mesh.sizes == size, None] + np.arange(size)], axis=1)
        found += int((first_alike(faces) != np.arange(len(faces))).sum())
    return found


def _orientable(
    topology: Topology, these: np.ndarray, those: np.ndarray, along: np.ndarray
) -> bool:
    """Gives each face two nodes in a graph: as it is, and flipped. The mesh is orientable unless
    the two nodes of some face are connected."""
    count, a, b = topology.face_count, topology.faces[these], topology.faces[those]
    links = np.concatenate([a, a + count]), np.concatenate([b + count * along, b + count * ~along])
    sides = labels(2 * count, *links)
    return bool((sides[:count] != sides[count:]).all())


def _area_and_volume(mesh: Polygons) -> tuple[float, float]:
    fans = mesh.triangles()
    areas, count = fans.area_vectors(), len(mesh.sizes)
    owners = np.repeat(np.arange(count), mesh.sizes - 2)  # a concave face's fan partly cancels
    area = np.linalg.norm([np.bincount(owners, part, count) for part in areas.T], axis=0).sum()
    corners = mesh.vertices[fans.faces[:, 0]]
    return float(area), float(((corners - corners[:1]) * areas).sum() / 3)
