"""Inria's Reduced 3DGS: a vertex element for each SH degree, and perhaps bytes that index
codebooks."""

import re
from pathlib import Path

import numpy as np

from ...splat.io.ply import Vertices, field_names, held_vertices, read_ply
from ..refusals import damaged, require_memory
from .names import BASE_COLOR, MEANS, QUATS, REST_COUNTS, SCALES, require_properties, rest_names

_GROUP = re.compile(r"vertex_\d")
_CODEBOOKS = {
    **dict.fromkeys(BASE_COLOR, "features_dc"),
    **dict.fromkeys(SCALES, "scaling"),
    **dict.fromkeys(QUATS, "rotation_im"),
    "rot_0": "rotation_re",
    "opacity": "opacity",
}


def is_split_by_degree(vertices: Vertices) -> bool:
    return "vertex" not in vertices.elements and any(map(_GROUP.fullmatch, vertices.elements))


def merged_vertices(path: Path) -> Vertices:
    """One table of floats, at the highest degree."""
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
    return held_vertices(count, merged[:0], lambda: merged, ply.comments, ("vertex",))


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
