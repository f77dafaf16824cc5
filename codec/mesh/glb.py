"""glTF meshes: +y up, and linear colour.

The vertices are written as they are, and the one node turns them upright and adds the origin. So
nothing is rounded twice, and a survey keeps its detail in floats.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...splat.errors import InputError
from ...splat.mesh.records import Mesh, Polygons
from ...splat.srgb import to_linear, to_srgb
from ..checks import damaged
from ..gltf import container as gltf
from ..gltf.container import Glb, load, save
from ..gltf.nodes import placed_meshes
from .placement import Placement, recorded_placement

_TRIANGLES, _STRIP, _FAN = 4, 5, 6
_COMPRESSIONS = {"KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression"}
_UNLIT = "KHR_materials_unlit"  # the colours hold the capture's light already
_MATERIAL = {
    "pbrMetallicRoughness": {"metallicFactor": 0, "roughnessFactor": 1},
    "doubleSided": True,
    "extensions": {_UNLIT: {}},
}


class _Surface(gltf.Primitive):
    material: int | None = None


class _Document(gltf.Document):
    materials: tuple[dict[str, Any], ...] = ()


def read(path: Path, scene: Placement | None = None) -> Polygons:
    """Reads a GLB, and turns it back from +y up as the file records, or else as `scene` would have
    been turned."""
    glb = load(path)
    if used := _COMPRESSIONS & set(glb.document.extensions_required):
        raise InputError(path, f"is compressed with {min(used)}.", "Export it without compression.")
    parts = [
        _part(glb, primitive, matrix)
        for mesh, matrix in placed_meshes(glb)
        for primitive in mesh.primitives
        if primitive.mode in (_TRIANGLES, _STRIP, _FAN) and "POSITION" in primitive.attributes
    ]
    whole = _joined(parts)
    extras = glb.document.asset.extras
    comments = extras.get("comments") if isinstance(extras, dict) else None
    if recorded := recorded_placement(comments if isinstance(comments, list) else ()):
        whole = replace(whole, vertices=recorded.from_y_up(whole.vertices))
    elif scene and len(whole.vertices):
        whole = replace(whole, vertices=_into_scene(whole.vertices, scene))
    return whole.polygons()


def write(path: Path, mesh: Mesh, placement: Placement) -> None:
    positions = mesh.vertices.astype(np.float32)
    normals = mesh.vertex_normals().astype(np.float32)
    attributes: dict[str, np.ndarray] = {"POSITION": positions, "NORMAL": normals}
    if mesh.colors is not None:  # eight linear bits would band the shadows
        opaque = np.pad(to_linear(mesh.colors.clip(0, 1)), ((0, 0), (0, 1)), constant_values=1)
        attributes["COLOR_0"] = np.rint(65535 * opaque).astype(np.uint16)
    arrays = [*attributes.values(), mesh.faces.astype(np.uint32).reshape(-1, 1)]
    surface = _Surface({name: i for i, name in enumerate(attributes)}, indices=len(attributes))
    surface.material = 0
    placement = placement.snapped(mesh.vertices)
    turn, shift = placement.to_y_up()
    node = gltf.Node(mesh=0)
    node.rotation = tuple(turn.as_quat().tolist())
    node.translation = tuple(shift.tolist())
    document = _Document(
        gltf.Asset("2.0", "tilesplat", {"comments": placement.comments}),
        extensions_used=(_UNLIT,),
        scene=0,
        nodes=(node,),
        materials=(_MATERIAL,),
    )
    gltf.add_primitive(document, surface, arrays)
    save(path, document, arrays)


def _into_scene(vertices: np.ndarray, scene: Placement) -> np.ndarray:
    """Undoes the turn to +y up. A survey's mesh may have been turned about its origin or about
    zero, and the results differ by kilometres, so this takes the nearer."""
    ways = [scene.snapped(vertices)] + [Placement(up=scene.up)] * any(scene.origin)
    centre = vertices.mean(0)
    nearest = min(ways, key=lambda way: np.linalg.norm(way.from_y_up(centre) - scene.origin))
    return nearest.from_y_up(vertices)


def _part(glb: Glb, primitive: gltf.Primitive, matrix: np.ndarray) -> Mesh:
    positions = _values(glb, primitive.attributes["POSITION"], 3)
    indices = np.arange(len(positions))
    if primitive.indices is not None:
        indices = _values(glb, primitive.indices, 1)[:, 0]
        if indices.dtype.kind != "u" or (indices >= len(positions)).any():
            raise damaged(glb.path, "has a face that names a vertex which it does not have.")
    faces = _faces(indices.astype(np.int64), primitive.mode)
    if np.linalg.det(matrix[:3, :3]) < 0:  # a mirror turns the winding round
        faces = faces[:, ::-1]
    colors = None
    if "COLOR_0" in primitive.attributes:
        linear = np.nan_to_num(_values(glb, primitive.attributes["COLOR_0"], 3)).clip(0, 1)
        if len(linear) != len(positions):
            raise damaged(glb.path, "has unequal numbers of positions and colours.")
        colors = to_srgb(linear).astype(np.float32)
    return Mesh(positions @ matrix[:3, :3].T + matrix[:3, 3], faces, colors)


def _values(glb: Glb, index: int, width: int) -> np.ndarray:
    values = glb.values(index)
    if values.shape[1] < width:
        raise damaged(glb.path, f"has a {glb.accessor(index).type} where {width} numbers belong.")
    return values[:, :width]


def _faces(indices: np.ndarray, mode: int) -> np.ndarray:
    if mode == _TRIANGLES:
        return indices[: len(indices) // 3 * 3].reshape(-1, 3)
    i = np.arange(max(len(indices) - 2, 0))
    places = (i, i + 1 + i % 2, i + 2 - i % 2) if mode == _STRIP else (i + 1, i + 2, 0 * i)
    return indices[np.stack(places, 1)]


def _joined(parts: list[Mesh]) -> Mesh:
    vertices, faces, colors = [np.empty((0, 3))], [np.empty((0, 3), np.int64)], []
    count = 0
    for part in parts:
        vertices.append(part.vertices)
        faces.append(part.faces + count)
        white = np.ones(part.vertices.shape, np.float32)
        colors.append(white if part.colors is None else part.colors)
        count += len(part.vertices)
    painted = np.concatenate(colors) if any(part.colors is not None for part in parts) else None
    return Mesh(np.concatenate(vertices), np.concatenate(faces), painted, blends_linear=True)
