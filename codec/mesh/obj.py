"""Wavefront OBJ: the capture's own axes, as the format names no up, and sRGB after a position."""

from array import array
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ...splat.io.atomic import atomic_file
from ...splat.mesh.records import Mesh, Polygons
from ..checks import damaged
from .placement import Placement

_ROWS = 1 << 14  # formatted at once


def read(path: Path) -> Polygons:
    """Reads positions, their colours, and faces. Texture coordinates and normals are left out."""
    positions, colors, corners, sizes = array("d"), array("f"), array("q"), array("q")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        held = ""
        for number, line in enumerate(file, 1):
            line, held = held + line.partition("#")[0].rstrip(), ""
            if line.endswith("\\"):
                held = line[:-1] + " "
                continue
            try:
                match line.split():
                    case ["v", x, y, z, *more]:
                        positions.extend((float(x), float(y), float(z)))
                        colors.extend(map(float, more[:3] if len(more) >= 3 else ()))
                    case ["f", *words]:
                        count = len(positions) // 3
                        indices = [int(word.partition("/")[0]) for word in words]
                        corners.extend(i - 1 if i >= 0 else count + i for i in indices)
                        sizes.append(len(indices))
                    case ["v", *_]:
                        raise ValueError
            except (ValueError, OverflowError):
                raise damaged(path, f"line {number:,} is not valid OBJ: {line[:60]!r}.") from None
    painted = None
    if colors and len(colors) == len(positions):
        painted = np.nan_to_num(np.reshape(colors, (-1, 3)), posinf=0)
        painted = (painted / (255 if painted.max() > 2 else 1)).clip(0, 1)
    return Polygons(np.reshape(positions, (-1, 3)), np.array(corners), np.array(sizes), painted)


def write(path: Path, mesh: Mesh, placement: Placement) -> None:
    position = " %.17g" if any(placement.origin) else " %.9g"  # all of a double, or of a float
    rows, pattern = mesh.vertices + placement.origin, "v" + 3 * position
    if mesh.colors is not None:
        rows, pattern = np.hstack([rows, mesh.colors]), pattern + 3 * " %.3f"
    with atomic_file(path) as file:
        file.write(f"# {placement.comment}\n".encode())
        _write_lines(file, pattern, rows)
        _write_lines(file, "f %d %d %d", mesh.faces + 1)


def _write_lines(file: BinaryIO, pattern: str, rows: np.ndarray) -> None:
    for first in range(0, len(rows), _ROWS):
        some = rows[first : first + _ROWS]
        file.write(((pattern + "\n") * len(some) % tuple(some.ravel().tolist())).encode())
