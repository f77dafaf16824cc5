"""Decoding every Gaussian primitive of a .glb into one scene."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...splat.errors import InputError
from ...splat.gaussians import Gaussians
from ...splat.transform import axis_signs, transformed
from ..interchange.details import origin_near
from ..interchange.linear_colors import convert_to_srgb, note_linear_colors
from ..interchange.ply_comments import apply_comments
from ..interchange.splat_rows import SplatRows, account_for_dropped, joined, note
from ..memory_needs import require_room_to_read
from ..refusals import damaged
from .attributes import attribute_name, primitive_rows, sh_degree
from .cameras import first_camera
from .container import Glb, load
from .document import AXES, EXTENSION, POINTS, SRGB, Primitive
from .nodes import placed_meshes

_UNDERSTOOD = (EXTENSION, "KHR_mesh_quantization")
_IRRELEVANT = ("KHR_materials_", "KHR_texture_", "EXT_texture_", "KHR_lights_")
# Whether each is linear. The drafts had other names.
_COLOR_SPACES = {
    SRGB: False,
    "bt.709": False,
    "bt.709-srgb": False,
    "srgb": False,
    "lin_rec709_display": True,
    "bt.709-linear": True,
    "linear": True,
}
_INSTANCING = "EXT_mesh_gpu_instancing"
_ORIGIN_SAMPLES = 1024

Placed = tuple[Primitive, np.ndarray]  # with its matrix [3, 4] to the world, in PLY's axes


def read(path: Path) -> Gaussians:
    glb = load(path)
    document = glb.document
    for name in document.extensions_required:
        if name not in _UNDERSTOOD and not name.startswith(_IRRELEVANT):
            raise _unsupported(path, f"the extension {name}")
    placed = [
        (primitive, axis_signs(AXES) @ matrix[:3])
        for mesh, matrix in placed_meshes(glb)
        for primitive in mesh.primitives
    ]
    found = [(primitive, matrix) for primitive, matrix in placed if _holds_gaussians(primitive)]
    if not found and (document.meshes or EXTENSION not in document.extensions_used):
        cause = f"is a glTF model, but its scene holds no splats ({EXTENSION})."
        raise InputError(path, cause, "Give a Gaussian splat scene.")
    count = sum(_count(glb, primitive) for primitive, _ in found)
    require_room_to_read(
        path, "glTF", count, max((sh_degree(primitive) for primitive, _ in found), default=0)
    )
    _note_what_is_not_kept(glb, found, len(placed) - len(found))
    rows, shift = _placed_rows(glb, found)
    extras = document.asset.extras
    comments = extras.get("comments") if isinstance(extras, dict) else None
    scene = apply_comments(path, rows.gaussians(), comments)
    home = scene.home or first_camera(glb)
    x, y, z = (shift + scene.origin).tolist()
    return replace(scene, origin=(x, y, z), home=home and home.relative_to(shift))


def _placed_rows(glb: Glb, found: list[Placed]) -> tuple[SplatRows, np.ndarray]:
    """And what they are relative to. Nodes may put a scene too far out for float32."""
    parts, total, shift = [], 0, None
    for primitive, matrix in found:
        linear, place = matrix[:, :3], matrix[:, 3]
        if not np.linalg.det(linear):  # a scale of zero is how glTF hides a node
            continue
        with np.errstate(over="ignore", invalid="ignore"):  # what overflows is counted
            rows = primitive_rows(glb, primitive)
            if _COLOR_SPACES.get(_color_space(primitive)):
                convert_to_srgb(rows.sh)
            total, rows = total + len(rows), rows.drawable()
        if not len(rows):
            continue
        if shift is None:
            some = rows.means[:: max(1, len(rows) // _ORIGIN_SAMPLES)] @ linear.T + place
            shift = origin_near(some) if place.any() else np.zeros(3)
        x, y, z = (place - shift).tolist()
        parts.append(SplatRows.of(transformed(rows.gaussians(), linear, (x, y, z))))
    rows = joined(parts).drawable()
    account_for_dropped(glb.path, len(rows), total)
    return rows, np.zeros(3) if shift is None else shift


def _note_what_is_not_kept(glb: Glb, found: list[Placed], others: int) -> None:
    spaces = {_color_space(primitive) for primitive, _ in found}
    if any(_COLOR_SPACES.get(space) for space in spaces):
        note_linear_colors(glb.path)
    for space in sorted(spaces - _COLOR_SPACES.keys()):
        note(glb.path, f"its colour space {space!r} is not known, and was taken for sRGB.")
    if others:
        note(glb.path, f"left out {others:,} of its primitives, which are not Gaussians.")
    if glb.document.animations:
        note(glb.path, "is animated; this is the scene at rest.")
    if _INSTANCING in glb.document.extensions_used:
        note(glb.path, f"the copies that {_INSTANCING} makes were left out.")


def _holds_gaussians(primitive: Primitive) -> bool:
    marked = EXTENSION in (primitive.extensions or {}) or attribute_name(primitive, "ROTATION")
    return bool(marked) and primitive.mode == POINTS


def _settings(primitive: Primitive) -> dict:
    return (primitive.extensions or {}).get(EXTENSION, {})


def _color_space(primitive: Primitive) -> str:
    return str(_settings(primitive).get("colorSpace", SRGB)).lower()


def _count(glb: Glb, primitive: Primitive) -> int:
    """The most rows that decoding it will hold."""
    if (kernel := _settings(primitive).get("kernel", "ellipse")) != "ellipse":
        raise _unsupported(glb.path, f"the kernel {kernel}")
    if (shape := _settings(primitive).get("shape", "ellipsoid")) != "ellipsoid":  # a draft's word
        raise _unsupported(glb.path, f"the shape {shape}")
    position = primitive.attributes.get("POSITION")
    if position is None or glb.accessor(position).buffer_view is None:
        for name in glb.document.extensions_used:
            if "compression" in name:  # which leaves accessors empty
                raise _unsupported(glb.path, f"the extension {name}")
        raise damaged(glb.path, "has Gaussians without positions.")
    counts = {glb.accessor(index).count for index in primitive.attributes.values()}
    if len(counts) > 1:
        raise damaged(glb.path, f"has attributes of {min(counts):,} and {max(counts):,} values.")
    return max(*counts, 0 if primitive.indices is None else glb.accessor(primitive.indices).count)


def _unsupported(path: Path, what: str) -> InputError:
    remedy = f"Export it again uncompressed, with plain {EXTENSION}."
    return InputError(path, f"is a glTF that needs {what}, which is not supported.", remedy)
