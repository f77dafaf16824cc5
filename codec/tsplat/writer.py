"""Writes a .tsplat: weigh, order, plan, code."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...raster.cpu.machine import default_machine
from ...raster.records import MAX_SH_DEGREE
from ...splat.camera import Camera
from ...splat.errors import InputError
from ...splat.gaussians import DETAILS, SH_DC, Gaussians
from ...splat.io.atomic import atomic_file
from ...splat.rendering.framing import frame_scene
from ..interchange.export import Losses, exporting
from ..interchange.splat_rows import SplatRows
from .container import MAX_GAUSSIANS, NAME, StoredChunk, file_bytes, header_size
from .draft import Draft
from .importance import importance_of
from .notes import notes_of
from .ordering import chunks_of
from .quantising import LARGEST_VALUE
from .rate_control import RateControl
from .texture_planes import BC1, BC7

TEXTURES = {"bc1": BC1, "bc7": BC7}
USUAL_BYTES = 20  # a Gaussian, at most, by default
# Levels times the count of Gaussians. A picture's squared error is about 50 times this.
USUAL_LEVEL = 9e-8  # 53 dB from the source: more bytes would not show
WORST_USUAL_LEVEL = 3e-6  # 38 dB: rather than fall below this, a default file takes more bytes
LEVELS = 1e-12, 1e6  # at each end, every step has reached its limit
FIXED_TEXTURE_LEVEL = 1e-10  # so fine that a texture's range follows its values alone
LARGEST_HARMONIC = 16.0  # far past any colour. One wild value must not set a texture's range.
_PRICE_STEP = 0.01


def write(
    path: Path,
    scene: Gaussians,
    *,
    texture: str | None = None,
    bytes_per_splat: float | None = None,
    cameras: Sequence[Camera] = (),
    reorder: bool = True,
) -> None:
    """`reorder` is for the benchmark."""
    check_options(texture, bytes_per_splat)
    if len(scene) > MAX_GAUSSIANS:
        cause = f"a .tsplat holds at most {MAX_GAUSSIANS:,} Gaussians, not {len(scene):,}."
        raise InputError(path, cause, "Split the scene, or write .ply.")
    with exporting(path, NAME, scene) as (rows, losses):
        plain = _within_limits(rows, losses).gaussians()
        scene = replace(plain, **{name: getattr(scene, name) for name in DETAILS})
        framing = frame_scene(scene, cameras)
        notes, chunks = notes_of(scene, framing), []
        if len(scene):
            importance = importance_of(scene, cameras, framing)
            members = chunks_of(scene, importance.total)
            with ThreadPoolExecutor(default_machine().threads) as pool:
                drafts = list(pool.map(lambda m: Draft(scene, importance, m, reorder), members))
                overhead = header_size(len(notes), len(drafts))
                chunks = _coded(drafts, pool, texture, bytes_per_splat, overhead)
        parts = file_bytes(scene.sh_degree, notes, chunks)
        _refuse_excess(path, sum(map(len, parts)), len(scene), bytes_per_splat)
        with atomic_file(path) as file:
            file.writelines(parts)


def check_options(texture: str | None, bytes_per_splat: float | None) -> None:
    if texture is not None and texture not in TEXTURES:
        raise InputError("--texture", f"{texture!r} is not a texture format.", "Use bc1 or bc7.")
    if bytes_per_splat is not None and not 0 < bytes_per_splat < math.inf:
        cause = f"{bytes_per_splat:g} is not a size."
        raise InputError("--bytes-per-splat", cause, "Give a number above zero, such as 14.")


def _within_limits(rows: SplatRows, losses: Losses) -> SplatRows:
    rows = losses.up_to_degree(rows, MAX_SH_DEGREE)
    log_scales = losses.clamped(rows.log_scales, -LARGEST_VALUE, LARGEST_VALUE, "log scale")
    sh, brightest = rows.sh, LARGEST_VALUE / 2 / SH_DC
    if sh.size and max(sh.max(), -sh.min()) > LARGEST_HARMONIC:
        base = losses.clamped(sh[:, :1], -brightest, brightest, "base colour's SH")
        higher = losses.clamped(sh[:, 1:], -LARGEST_HARMONIC, LARGEST_HARMONIC, "higher SH")
        sh = np.concatenate([base, higher], 1)
    return replace(rows, log_scales=log_scales, sh=sh)


def _coded(
    drafts: list[Draft], pool: Executor, texture: str | None, size: float | None, overhead: int
) -> list[StoredChunk]:
    count = sum(draft.count for draft in drafts)
    formats = (TEXTURES[texture],) if texture else (BC1, BC7)
    control, usual = RateControl(drafts, formats, pool), USUAL_LEVEL / count
    if size is not None:
        return control.within(
            size * count - overhead, usual, (LEVELS[0] / count, LEVELS[1] / count)
        )
    if texture is None:
        return control.within(
            USUAL_BYTES * count - overhead, usual, (usual, WORST_USUAL_LEVEL / count)
        )
    shape = sum(len(draft.energies) for draft in drafts), drafts[0].energies.shape[1], 1
    control.code_textures(FIXED_TEXTURE_LEVEL / count, np.full(shape, formats[0], np.uint8))
    return control.chunks(usual)


def _refuse_excess(path: Path, size: int, count: int, bytes_per_splat: float | None) -> None:
    if count and bytes_per_splat is not None and size > bytes_per_splat * count:
        least = math.ceil(size / count / _PRICE_STEP + 1e-6) * _PRICE_STEP
        raise InputError(
            path,
            f"these {count:,} Gaussians do not fit in {bytes_per_splat:g} bytes each."
            f" The smallest possible is {least:.2f}.",
            f"Use --bytes-per-splat {least:.2f} or more.",
        )
