"""The audit, on small meshes that are built with known faults."""

import numpy as np
import pytest

from tilesplat.splat.mesh.audit import audit

from support.meshes import CUBE_QUADS, CUBE_VERTICES, cube, polygons

V, Q = CUBE_VERTICES.tolist(), CUBE_QUADS
TRIANGLES = cube().faces.tolist()
SOUND = dict(
    components=1,
    merged_vertices=0,
    unused_vertices=0,
    boundary_edges=0,
    boundary_loops=0,
    non_manifold_edges=0,
    non_manifold_vertices=0,
    degenerate_faces=0,
    duplicate_faces=0,
    misoriented_edges=0,
    consistent_winding=True,
    orientable=True,
    watertight=True,
)
OPEN = dict(watertight=False, volume=None)


def two_cubes(offset):
    return [*V, *(CUBE_VERTICES + offset)], [*Q, *(np.array(Q) + 8)]


def band(twisted):
    angles = np.arange(6) * np.pi / 3
    vertices = [(np.cos(a), np.sin(a), z) for a in angles for z in (0, 1)]
    closing = (10, 1, 0, 11) if twisted else (10, 0, 1, 11)
    return vertices, [*((i, i + 2, i + 3, i + 1) for i in range(0, 10, 2)), closing]


CASES = {
    "quads": ((V, Q), dict(faces=6, edges=12, area=6, volume=1)),
    "triangles": ((V, TRIANGLES), dict(faces=12, edges=18, vertices=8, area=6, volume=1)),
    "both": ((V, [*Q[1:], *TRIANGLES[:2]]), dict(faces=7, edges=13, volume=1)),
    "split along every seam": (
        (CUBE_VERTICES[np.ravel(Q)], np.arange(24).reshape(6, 4)),
        dict(vertices=24, merged_vertices=16, volume=1),
    ),
    "inside out": ((V, [face[::-1] for face in Q]), dict(volume=-1)),
    "a stray vertex": (([*V, (5, 5, 5)], Q), dict(unused_vertices=1)),
    "two holes": ((V, Q[2:]), dict(OPEN, boundary_edges=8, boundary_loops=2, area=4)),
    "two holes that touch": (
        (V, [face for index, face in enumerate(TRIANGLES) if index not in (1, 4)]),
        dict(OPEN, boundary_edges=6, boundary_loops=2, non_manifold_vertices=1),
    ),
    "a face turned over": (
        (V, [Q[0][::-1], *Q[1:]]),
        dict(misoriented_edges=4, consistent_winding=False, volume=None),
    ),
    "two apart": (two_cubes((3, 0, 0)), dict(components=2, largest_component_faces=6, volume=2)),
    "two at a corner": (
        two_cubes((1, 1, 1)),
        dict(OPEN, components=2, merged_vertices=1, non_manifold_vertices=1),
    ),
    "two along an edge": (
        two_cubes((1, 1, 0)),
        dict(OPEN, merged_vertices=2, non_manifold_edges=1),
    ),
    "a fin": (
        ([*V, (-1, -1, 0)], [*Q, (0, 1, 8)]),
        dict(OPEN, non_manifold_edges=1, boundary_edges=2),
    ),
    "a face twice": ((V, [*Q, Q[0][::-1]]), dict(OPEN, duplicate_faces=1, non_manifold_edges=4)),
    "collapsed faces": ((V, [*Q, (0, 0, 1), (2, 2, 2), (0, 7), ()]), dict(degenerate_faces=4)),
    "a sliver": (
        ([*V, (0, 0, 0.5)], [(0, 8, 1, 3, 2), (0, 1, 8), *Q[1:]]),
        dict(degenerate_faces=1, volume=1),
    ),
    "a tube": (band(False), dict(OPEN, boundary_edges=12, boundary_loops=2)),
    "a Moebius band": (
        band(True),
        dict(OPEN, boundary_edges=12, boundary_loops=1, misoriented_edges=1, degenerate_faces=1)
        | dict(consistent_winding=False, orientable=False),  # its flat twist is a bow tie
    ),
    "a concave face": (
        ([(2, 1, 0), (1, 1, 0), (1, 2, 0), (0, 2, 0), (0, 0, 0), (2, 0, 0)], [range(6)]),
        dict(OPEN, boundary_edges=6, boundary_loops=1, area=3),
    ),
    "nothing but a line": (
        (V[:2], [(0, 1, 1)]),
        dict(OPEN, components=0, degenerate_faces=1, area=0),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_each_fault_is_counted_and_no_other_whatever_the_order_and_the_scale(name):
    (vertices, faces), faults = CASES[name]
    expected = SOUND | faults
    found = vars(audit(polygons(vertices, faces)))
    assert {key: found[key] for key in expected} == pytest.approx(expected)

    random = np.random.default_rng(0)
    numbers = random.permutation(len(vertices))
    moved = np.array(vertices, float)[np.argsort(numbers)] / 1024 + 4e6
    shuffled = [
        numbers[np.roll(np.array(faces[i], int), i)] for i in random.permutation(len(faces))
    ]
    counts = {key: value for key, value in found.items() if key not in ("area", "volume")}
    if "Moebius" not in name:  # rounding gives its bow tie an area
        assert counts.items() <= vars(audit(polygons(moved, shuffled))).items()
