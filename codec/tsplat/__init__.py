""".tsplat: quantised geometry, and harmonics in BC1 and BC7 textures, the most important first."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ...raster.cpu.machine import default_machine
from ...raster.records import MAX_SH_DEGREE
from ...splat.camera import Camera
from ...splat.errors import InputError, argument
from ...splat.gaussians import SH_DC, Gaussians
from ...splat.io.atomic import atomic_file
from ...splat.rendering.framing import frame_scene
from ...splat.scene import Pieces
from ..checks import require_room_to_read
from ..interchange.arrays import GaussianArrays
from ..interchange.export import ExportReport, exporting
from .chunk_encoder import ChunkEncoder
from .container import (
    MAGIC,
    MAX_GAUSSIANS,
    NAME,
    StoredChunk,
    decode_chunk,
    file_bytes,
    header_size,
    read_header,
    streams,
)
from .importance import chunks_of, importance_of
from .metadata import decode_metadata, encode_metadata
from .packed_scene import PackedScene, packed_splats
from .planes import BC1, BC7
from .quantisation import LARGEST_VALUE
from .rate_control import RateControl

TEXTURES = {"bc1": BC1, "bc7": BC7}
USUAL_BYTES = 20  # a Gaussian, at most, by default
# Error levels, times the number of Gaussians. A picture's squared error is about 50 times this.
USUAL_LEVEL = 9e-8  # 53 dB from the source: more bytes would not show
WORST_USUAL_LEVEL = 3e-6  # 38 dB: rather than fall below this, a default file takes more bytes
LEVELS = 1e-12, 1e6  # at each end, every step has reached its limit
FIXED_TEXTURE_LEVEL = 1e-10  # so fine that a texture's range follows its values alone
LARGEST_HARMONIC = 16.0  # far past any colour. One wild value must not set a texture's range.
_PRICE_STEP = 0.01


def recognises(head: bytes) -> bool:
    return head.startswith(MAGIC)


def read(path: Path) -> Gaussians:
    scene = open_packed(path)
    require_room_to_read(path, ".tsplat", len(scene), scene.sh_degree)
    return scene.unpacked()


def read_in_pieces(path: Path) -> Pieces[Gaussians]:
    """Streams a scene, a chunk at a time."""
    with path.open("rb") as file:
        header, start = read_header(path, file), file.tell()
    metadata = decode_metadata(path, header.notes)

    def pieces() -> Iterator[Gaussians]:
        with path.open("rb") as file:
            file.seek(start)
            for numbered in enumerate(streams(path, file, header)):
                packed = packed_splats([decode_chunk(path, header, *numbered)], header.sh_degree)
                yield PackedScene(packed, **metadata).unpacked()

    return Pieces(header.count, pieces)


def open_packed(path: Path) -> PackedScene:
    """Reads a scene without unpacking its textures, to draw it as it is stored."""
    with path.open("rb") as file:
        header = read_header(path, file)
        metadata = decode_metadata(path, header.notes)
        require_room_to_read(path, ".tsplat", header.count, 0)
        decode = partial(decode_chunk, path, header)
        chunks = [decode(*numbered) for numbered in enumerate(streams(path, file, header))]
    return PackedScene(packed_splats(chunks, header.sh_degree), **metadata)


def write(
    path: Path,
    scene: Gaussians,
    *,
    texture: str | None = None,
    bytes_per_splat: float | None = None,
    cameras: Sequence[Camera] = (),
    reorder: bool = True,
) -> None:
    """Weighs, orders and encodes the Gaussians. `reorder=False` is for the benchmark."""
    check_options(texture, bytes_per_splat)
    if len(scene) > MAX_GAUSSIANS:
        cause = f"a .tsplat holds at most {MAX_GAUSSIANS:,} Gaussians, not {len(scene):,}."
        raise InputError(path, cause, "Split the scene, or write .ply.")
    with exporting(path, NAME, scene) as (rows, report):
        scene = _within_limits(rows, report).gaussians(like=scene)
        framing = frame_scene(scene, cameras)
        notes, chunks = encode_metadata(scene, framing), []
        if len(scene):
            importance = importance_of(scene, cameras, framing)
            members = chunks_of(scene, importance.total)
            with ThreadPoolExecutor(default_machine().threads) as pool:
                encoders = list(
                    pool.map(lambda m: ChunkEncoder(scene, importance, m, reorder), members)
                )
                overhead = header_size(len(notes), len(encoders))
                chunks = _coded(encoders, pool, texture, bytes_per_splat, overhead)
        parts = file_bytes(scene.sh_degree, notes, chunks)
        _refuse_excess(path, sum(map(len, parts)), len(scene), bytes_per_splat)
        with atomic_file(path) as file:
            file.writelines(parts)


def check_options(texture: str | None, bytes_per_splat: float | None) -> None:
    if texture is not None and texture not in TEXTURES:
        raise InputError(
            argument("texture"), f"{texture!r} is not a texture format.", "Use bc1 or bc7."
        )
    if bytes_per_splat is not None and not 0 < bytes_per_splat < math.inf:
        cause = f"{bytes_per_splat:g} is not a size."
        raise InputError(
            argument("bytes_per_splat"), cause, "Give a number above zero, such as 14."
        )


def _within_limits(rows: GaussianArrays, report: ExportReport) -> GaussianArrays:
    rows = report.up_to_degree(rows, MAX_SH_DEGREE)
    log_scales = report.clamped(rows.log_scales, -LARGEST_VALUE, LARGEST_VALUE, "log scale")
    sh, brightest = rows.sh, LARGEST_VALUE / 2 / SH_DC
    if sh.size and max(sh.max(), -sh.min()) > LARGEST_HARMONIC:
        base = report.clamped(sh[:, :1], -brightest, brightest, "base colour's SH")
        higher = report.clamped(sh[:, 1:], -LARGEST_HARMONIC, LARGEST_HARMONIC, "higher SH")
        sh = np.concatenate([base, higher], 1)
    return replace(rows, log_scales=log_scales, sh=sh)


def _coded(
    encoders: list[ChunkEncoder],
    pool: Executor,
    texture: str | None,
    size: float | None,
    overhead: int,
) -> list[StoredChunk]:
    count = sum(encoder.count for encoder in encoders)
    formats = (TEXTURES[texture],) if texture else (BC1, BC7)
    control, usual = RateControl(encoders, formats, pool), USUAL_LEVEL / count
    if size is not None:
        return control.within(
            size * count - overhead, usual, (LEVELS[0] / count, LEVELS[1] / count)
        )
    if texture is None:
        return control.within(
            USUAL_BYTES * count - overhead, usual, (usual, WORST_USUAL_LEVEL / count)
        )
    shape = sum(len(encoder.energies) for encoder in encoders), encoders[0].energies.shape[1], 1
    control.code_textures(FIXED_TEXTURE_LEVEL / count, np.full(shape, formats[0], np.uint8))
    return control.chunks(usual)


def _refuse_excess(path: Path, size: int, count: int, bytes_per_splat: float | None) -> None:
    if count and bytes_per_splat is not None and size > bytes_per_splat * count:
        least = math.ceil(size / count / _PRICE_STEP + 1e-6) * _PRICE_STEP
        raise InputError(
            path,
            f"these {count:,} Gaussians do not fit in {bytes_per_splat:g} bytes each."
            f" The smallest possible is {least:.2f}.",
            f"Use {argument('bytes_per_splat', round(least, 2))} or more.",
        )
