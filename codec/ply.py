"""The PLY of the original 3D Gaussian splatting code, and other trainers' variants of it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..splat.errors import InputError
from ..splat.gaussians import Gaussians
from ..splat.io.ply import PlyTables, Vertices, is_ply, vertices_header, write_vertices
from ..splat.scene import PIECE, InPieces, Pieces, TableFile
from .checks import require_room_to_read
from .interchange.arrays import GaussianArrays, report_dropped
from .interchange.metadata import scene_comments
from .ply_variants.decoder import Decoder
from .ply_variants.properties import (
    REST_COUNTS,
    is_split_by_degree,
    merged_vertices,
    original_layout,
)

_BLOCK_BYTES = 1 << 20  # of the file at a time: it is rearranged while it is in the cache

recognises = is_ply


def read(path: Path) -> Gaussians:
    vertices = Vertices(path)
    return _read_whole(path, merged_vertices(path) if is_split_by_degree(vertices) else vertices)


def _read_whole(path: Path, vertices: Vertices) -> Gaussians:
    decoder = Decoder(path, vertices)
    require_room_to_read(path, "PLY", vertices.count, decoder.degree)
    rows, done = GaussianArrays.zeros(vertices.count, decoder.degree), 0
    for table in vertices.slices(_block_rows(vertices.head.dtype)):
        done += decoder.fill(table, rows[done : done + len(table)])
    return decoder.scene_of(rows[:done].finite(path))


def read_in_pieces(path: Path) -> InPieces[Gaussians]:
    """Streams a binary file. It is read through once first, to count the drawable Gaussians."""
    vertices = Vertices(path)
    if not vertices.streams:
        return read(path)
    decoder = Decoder(path, vertices)

    def decoded() -> Iterator[GaussianArrays]:
        for table in vertices.slices(PIECE):
            rows = GaussianArrays.zeros(len(table), decoder.degree)
            yield rows[: decoder.fill(table, rows)]

    def pieces() -> Iterator[Gaussians]:
        return (decoder.scene_of(kept) for rows in decoded() if len(kept := rows.drawable()))

    count = total = 0
    for rows in decoded():
        count, total = count + len(rows.drawable()), total + len(rows)
    report_dropped(path, count, total)
    return Pieces(count, pieces)


def write(path: Path, gaussians: Gaussians) -> None:
    rows = _rows_to_write(path, gaussians)
    write_vertices(path, len(rows), _blocks_of(rows, scene_comments(gaussians)))


def write_in_pieces(path: Path, scene: InPieces[Gaussians]) -> None:
    def blocks() -> Iterator[PlyTables]:
        for piece in scene.pieces():
            yield from _blocks_of(_rows_to_write(path, piece), scene_comments(piece))

    if isinstance(scene, Pieces) and scene.write_in_parallel:
        first = next(scene.pieces())
        layout = original_layout(first.sh_degree)
        header = vertices_header(layout, len(scene), scene_comments(first))
        if scene.write_in_parallel(TableFile(path, "ply", header, (layout.itemsize,))):
            return
    write_vertices(path, len(scene), blocks())


def vertex_table(gaussians: Gaussians) -> np.ndarray:
    """Returns the file's rows for the drawable Gaussians."""
    blocks = _blocks_of(GaussianArrays.of(gaussians).drawable(), ())
    return np.frombuffer(b"".join(block.tables["vertex"].tobytes() for block in blocks), "<f4")


def _rows_to_write(path: Path, gaussians: Gaussians) -> GaussianArrays:
    if gaussians.sh_degree >= len(REST_COUNTS):
        cause = f"the scene's SH degree is {gaussians.sh_degree}, and readers stop at 4."
        raise InputError(path, cause, "Keep the first 25 coefficients of `sh`.")
    return GaussianArrays.of(gaussians).finite(path)


def _blocks_of(rows: GaussianArrays, comments: tuple[str, ...]) -> Iterator[PlyTables]:
    """Yields at least one block of rows, with properties in the original order, which strict
    importers need. Each block overwrites the one before."""
    rest, layout = rows.sh.shape[1] - 1, original_layout(rows.degree)
    room = np.zeros((_block_rows(layout), layout.itemsize // 4), "<f4")
    for first in range(0, len(rows) or 1, len(room)):
        some = rows[first : first + len(room)]
        block = room[: len(some)]
        columns = *some.means.T, *some.sh[:, 0].T, some.logit_opacities, *some.log_scales.T
        places = 0, 1, 2, 6, 7, 8, *range(-8, 0)
        for place, column in zip(places, (*columns, *some.quats.T), strict=True):
            block[:, place] = column  # numpy is quick along a column, and slow along a short row
        for channel in range(3):
            block[:, 9 + channel * rest :][:, :rest] = some.sh[:, 1:, channel]
        yield PlyTables({"vertex": block.view(layout)[:, 0]}, comments)


def _block_rows(layout: np.dtype) -> int:
    return max(1, _BLOCK_BYTES // layout.itemsize)
