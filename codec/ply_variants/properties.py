"""Mapping other tools' properties onto the original ones: other names, and the vertex elements and
codebooks of Inria's Reduced 3DGS."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...splat.errors import InputError
from ...splat.io.columns import field_names
from ...splat.io.ply import Vertices, read_ply
from ..checks import damaged, require_memory

MEANS = ["x", "y", "z"]
BASE_COLOR = ["f_dc_0", "f_dc_1", "f_dc_2"]
PLAIN_COLOR = ["red", "green", "blue"]
SCALES = ["scale_0", "scale_1", "scale_2"]
QUATS = ["rot_0", "rot_1", "rot_2", "rot_3"]
REST_COUNTS = (0, 9, 24, 45, 72)  # SH degrees 0 to 4

# CloudCompare keeps what it does not know as scalar fields, and converters prepare files for it.
_PREFIX = re.compile(r"^(scalar_|scal_)+")
_NUMBERED = {
    "scale": re.compile(r"(?:scales?|scaling|log_scales?)_?(\d)"),
    "rot": re.compile(r"(?:rot|rotation|quats?)_?(\d)"),
    "f_dc": re.compile(r"(?:f|features?|sh)_dc_?(\d)"),
    "f_rest": re.compile(r"(?:f|features?|sh)_rest_?(\d{1,3})"),
}
_ALIASES = {
    stem + letter: name
    for names, letters, stems in (
        (MEANS, "xyz", ("p", "pos_", "position_", "mean_")),
        (SCALES, "xyz", ("s", "scale_", "log_scale_")),
        (QUATS, "wxyz", ("q", "q_", "rot_", "quat_", "rotation_")),
        (PLAIN_COLOR, "rgb", ("", "color_")),
        (PLAIN_COLOR, PLAIN_COLOR, ("diffuse_",)),
    )
    for stem in stems
    for letter, name in zip(letters, names, strict=True)
} | {"scale": "scale_0", "opacities": "opacity", "a": "alpha"}
_GROUP = re.compile(r"vertex_\d")
_CODEBOOKS = {
    **dict.fromkeys(BASE_COLOR, "features_dc"),
    **dict.fromkeys(SCALES, "scaling"),
    **dict.fromkeys(QUATS, "rotation_im"),
    "rot_0": "rotation_re",
    "opacity": "opacity",
}


def original_layout(degree: int) -> np.dtype:
    """Returns the vertex layout that the original 3DGS code writes, and that tilesplat writes."""
    higher = [f"f_rest_{index}" for index in range(REST_COUNTS[degree])]
    names = [*MEANS, "nx", "ny", "nz", *BASE_COLOR, *higher, "opacity", *SCALES, *QUATS]
    return np.dtype([(name, "<f4") for name in names])


def with_original_names(layout: np.dtype) -> np.dtype:
    """Returns the same bytes under the original lower-case names. If two properties map to one
    name, the one that already has it is kept, or else the first."""
    fields = {str(name): field for name, field in (layout.fields or {}).items()}
    chosen = {}
    for name, field in fields.items():
        if (original := _original(name)) == name or original not in chosen:
            chosen[original] = field
    return layout_of({name: field[:2] for name, field in chosen.items()}, layout.itemsize)


def layout_of(fields: Mapping[str, Sequence], itemsize: int) -> np.dtype:
    """Builds a structured dtype from each name's type and offset."""
    formats, offsets = ([field[index] for field in fields.values()] for index in (0, 1))
    return np.dtype(
        {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": itemsize}
    )


def _original(name: str) -> str:
    name = _PREFIX.sub("", name.lower()).lstrip("_") or name
    for stem, pattern in _NUMBERED.items():
        if numbered := pattern.fullmatch(name):
            return f"{stem}_{int(numbered[1])}"
    return _ALIASES.get(name, name)


def rest_names(path: Path, table: np.ndarray) -> list[str]:
    """Returns the f_rest properties by coefficient and then channel. Files store all red first."""
    found = {name for name in field_names(table) if re.fullmatch(r"f_rest_\d+", name)}
    rest = len(found) // 3
    names = [f"f_rest_{channel * rest + k}" for k in range(rest) for channel in range(3)]
    if len(found) not in REST_COUNTS or found != set(names):
        raise InputError(
            path,
            f"has {len(found)} f_rest properties; expected 0, 9, 24, 45 or 72, numbered from 0.",
            "Export the scene again, with whole degrees of spherical harmonics.",
        )
    return names


def require_properties(path: Path, table: np.ndarray, names: Sequence[str]) -> None:
    if missing := [name for name in names if name not in field_names(table)]:
        raise InputError(
            path,
            f"lacks the vertex properties {', '.join(missing)}.",
            "Export the scene again as a 3D Gaussian splatting PLY.",
        )


def is_split_by_degree(vertices: Vertices) -> bool:
    return "vertex" not in vertices.elements and any(map(_GROUP.fullmatch, vertices.elements))


def merged_vertices(path: Path) -> Vertices:
    """Reads Reduced 3DGS, which has a vertex element for each SH degree and perhaps codebooks, into
    one table of floats at the highest degree."""
    ply = read_ply(path)
    groups = [table for name, table in ply.tables.items() if _GROUP.fullmatch(name)]
    centres = ply.tables.get("codebook_centers")
    rests = [rest_names(path, group) for group in groups]
    count, highest = sum(map(len, groups)), max(rests, key=len, default=[])
    require_memory(path, count, REST_COUNTS.index(len(highest)))
    merged = np.zeros(count, [(name, "f4") for name in (*MEANS, *_CODEBOOKS, *highest)])
    first = 0
    for group, rest in zip(groups, rests, strict=True):
        require_properties(path, group, [*MEANS, *_CODEBOOKS])
        rows = merged[first : (first := first + len(group))]
        for name in (*MEANS, *_CODEBOOKS):
            rows[name] = _decoded(path, group[name], centres, _CODEBOOKS.get(name))
        for index, name in enumerate(rest):
            codebook = f"features_rest_{index // 3}"
            rows[highest[index]] = _decoded(path, group[name], centres, codebook)
    return Vertices(path, merged)


def _decoded(
    path: Path, stored: np.ndarray, centres: np.ndarray | None, codebook: str | None
) -> np.ndarray:
    if stored.dtype == np.uint8:
        known = () if centres is None else field_names(centres)
        if centres is None or codebook not in known or stored.max(initial=0) >= len(centres):
            raise damaged(path, f"lacks a whole codebook for {codebook or 'its positions'}.")
        stored = centres[codebook][stored]
    if stored.dtype.itemsize == 2:
        stored = stored.view(np.dtype("f2").newbyteorder(stored.dtype.byteorder))
    with np.errstate(over="ignore", invalid="ignore"):  # what is not finite is counted later
        return stored.astype(np.float32)
