"""Reads a .tsplat, to draw it as it is or to unpack it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ...splat.gaussians import Gaussians
from ...splat.scene import Pieces
from ..memory_needs import require_room_to_read
from .container import MAGIC, decode_chunk, read_header, streams
from .notes import scene_details
from .packed_scene import PackedScene, packed_splats


def recognises(head: bytes) -> bool:
    return head.startswith(MAGIC)


def read(path: Path) -> Gaussians:
    scene = open_packed(path)
    require_room_to_read(path, ".tsplat", len(scene), scene.sh_degree)
    return scene.unpacked()


def read_in_pieces(path: Path) -> Pieces[Gaussians]:
    """A chunk at a time."""
    with path.open("rb") as file:
        header, start = read_header(path, file), file.tell()
    details = scene_details(path, header.notes)

    def pieces() -> Iterator[Gaussians]:
        with path.open("rb") as file:
            file.seek(start)
            for numbered in enumerate(streams(path, file, header)):
                packed = packed_splats([decode_chunk(path, header, *numbered)], header.sh_degree)
                yield PackedScene(packed, **details).unpacked()

    return Pieces(header.count, pieces)


def open_packed(path: Path) -> PackedScene:
    with path.open("rb") as file:
        header = read_header(path, file)
        details = scene_details(path, header.notes)
        require_room_to_read(path, ".tsplat", header.count, 0)
        decode = partial(decode_chunk, path, header)
        chunks = [decode(*numbered) for numbered in enumerate(streams(path, file, header))]
    return PackedScene(packed_splats(chunks, header.sh_degree), **details)
