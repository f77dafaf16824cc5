"""STL, binary or text, for reading. Every triangle has its own three vertices."""

import re
from pathlib import Path

import numpy as np

from ...splat.mesh.records import Polygons
from ..checks import damaged, require_bytes

_HEADER_BYTES = 84  # the last four count the triangles
_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
_VERTEX = re.compile(rb"^[ \t]*vertex\s+(\S+)\s+(\S+)\s+(\S+)", re.MULTILINE | re.IGNORECASE)


def read(path: Path) -> Polygons:
    content = path.read_bytes()
    count = int.from_bytes(content[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
    needed = _HEADER_BYTES + count * _TRIANGLE.itemsize
    # Some binary files begin with "solid" too.
    if content[:256].lstrip().lower().startswith(b"solid") and b"\0" not in content[:4096]:
        vertices = _text_vertices(path, content)
    else:
        require_bytes(path, f"{count:,} triangles", needed, len(content))
        vertices = np.frombuffer(content, _TRIANGLE, count, _HEADER_BYTES)["corners"].reshape(-1, 3)
    corners = np.arange(len(vertices))
    return Polygons(vertices.astype(np.float64), corners, np.full(len(vertices) // 3, 3))


def _text_vertices(path: Path, content: bytes) -> np.ndarray:
    try:
        vertices = np.array(_VERTEX.findall(content), np.float64).reshape(-1, 3)
    except ValueError:
        raise damaged(path, "has a vertex that is not three numbers.") from None
    if len(vertices) % 3 or b"endsolid" not in content[-4096:].lower():
        raise damaged(path, "is cut short.")
    return vertices
