"""Encoding SOG version 2, which every SOG viewer reads, as one archive."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import torch

from ...splat.errors import InputError
from ...splat.gaussians import Gaussians
from ...splat.morton import morton_order
from ..interchange.export import Losses, exporting
from ..interchange.ply_comments import scene_comments
from ..interchange.prominence import NEGLIGIBLE, Prominence
from ..interchange.quantised import (
    COLOR_BOUNDS,
    LOG_SCALE_BOUNDS,
    from_colors,
    to_bytes,
    to_smallest_three,
)
from ..interchange.splat_rows import SplatRows
from . import meta
from .codebook import fit_codebook
from .files import write_archive
from .meta import PALETTE_COLUMNS, QUAT_TAG, Attribute, Description
from .palette import fit_palette
from .webp import MAX_SIDE, encode_image

NAME = "SOG"

_MAX_COUNT = (MAX_SIDE - MAX_SIDE % 4) ** 2
_SH_LIMIT = 16  # far beyond a trained scene's; float32 distances would not survive a wild value
_REACHES = [2**power for power in range(12, 3, -1)]  # in radii of the scene

Images = dict[str, np.ndarray]


def write(path: Path, scene: Gaussians) -> None:
    if len(scene) > _MAX_COUNT:
        cause = f"SOG holds at most {_MAX_COUNT:,} Gaussians, not {len(scene):,}."
        raise InputError(path, cause, "Split the scene, or write .spz.")
    with exporting(path, NAME, scene) as (rows, losses):
        rows = losses.up_to_degree(rows, 3)
        if len(rows):  # neighbours are alike, and WebP predicts a pixel from the one before
            rows = rows[morton_order(torch.from_numpy(rows.means).double()).numpy()]
        prominence = Prominence.of(rows)
        rows = losses.drawn_in(rows, prominence, _reach(rows.means, prominence))
        log_scales = losses.clamped(rows.log_scales, *LOG_SCALE_BOUNDS, "log scales")
        low, high = from_colors(np.array(COLOR_BOUNDS)).tolist()
        base = losses.clamped(rows.sh[:, 0], low, high, "base SH")
        images: Images = {}
        description = Description(
            version=2,
            asset={"generator": "tilesplat"},
            count=len(rows),
            means=_means(images, rows.means),
            scales=_coded(images, "scales.webp", log_scales, prominence.weights),
            quats=_quats(images, rows.quats),
            base=_coded(
                images, "sh0.webp", base, prominence.weights, to_bytes(255 * rows.opacities)
            ),
            higher=_higher_sh(images, rows, prominence.weights, losses) if rows.degree else None,
            model="antialiased" if scene.antialiased else None,
            comments=scene_comments(replace(scene, antialiased=False)) or None,
        )
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            files = dict(zip(images, pool.map(encode_image, images.values()), strict=True))
        write_archive(path, {meta.NAME: msgspec.json.encode(description), **files})


def _reach(means: np.ndarray, prominence: Prominence) -> float:
    """How far out to keep positions. All share 16 bits, so the farthest coarsen the rest."""

    def loss(reach: float) -> float:
        factors = prominence.shrinkage(reach)
        kept = prominence.centre + (means - prominence.centre) * factors[:, None]
        step = (_logs(kept.max(axis=0)) - _logs(kept.min(axis=0))) / 65535
        rounding = np.linalg.norm((1 + np.abs(kept)) * step, axis=1) / math.sqrt(12)
        return prominence.loss(rounding / factors + prominence.parallax(factors))

    everything = float(prominence.distances.max(initial=1))
    if not len(means) or (least := loss(everything)) <= NEGLIGIBLE:
        return everything
    best, least = everything, least / 2  # moving Gaussians has to be well worth it
    for reach in (radii * prominence.radius for radii in _REACHES):
        if reach < everything and (found := loss(reach)) < least:
            best, least = reach, found
            if least <= NEGLIGIBLE:
                break
    return best


def _logs(positions: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(positions), dtype=np.float64), positions)


def _means(images: Images, means: np.ndarray) -> Attribute:
    logs = _logs(means)
    low, high = (logs.min(axis=0), logs.max(axis=0)) if len(logs) else np.zeros((2, 3))
    high = np.where(high > low, high, low + 1)
    steps = np.rint((logs - low) / (high - low) * 65535).astype(np.uint16)
    images["means_l.webp"], images["means_u.webp"] = _image(steps & 255), _image(steps >> 8)
    return Attribute(["means_l.webp", "means_u.webp"], low.tolist(), high.tolist())


def _quats(images: Images, quats: np.ndarray) -> Attribute:
    largest, others = to_smallest_three(quats)
    images["quats.webp"] = _image(to_bytes((others + 1) * 127.5), QUAT_TAG + largest)
    return Attribute(["quats.webp"])


def _coded(
    images: Images,
    name: str,
    values: np.ndarray,
    weights: np.ndarray,
    alpha: np.ndarray | int = 255,
) -> Attribute:
    codebook, indices = fit_codebook(values, weights)
    images[name] = _image(indices, alpha)
    return Attribute([name], codebook=codebook.tolist())


def _higher_sh(images: Images, rows: SplatRows, weights: np.ndarray, losses: Losses) -> Attribute:
    higher = losses.clamped(rows.sh[:, 1:], -_SH_LIMIT, _SH_LIMIT, "SH")
    rest = higher.shape[1]
    entries, labels = fit_palette(higher.reshape(len(rows), 3 * rest), weights)
    codebook, indices = fit_codebook(entries, np.bincount(labels, weights, len(entries)))
    images["shN_centroids.webp"] = _image(indices.reshape(-1, 3), width=PALETTE_COLUMNS * rest)
    images["shN_labels.webp"] = _image(np.column_stack([labels & 255, labels >> 8, 0 * labels]))
    files = ["shN_centroids.webp", "shN_labels.webp"]
    return Attribute(files, codebook=codebook.tolist(), count=len(entries), bands=rows.degree)


def _image(rgb: np.ndarray, alpha: np.ndarray | int = 255, width: int | None = None) -> np.ndarray:
    """[H, W, 4] from [N, 3]. Unless given a width it is about square, in multiples of 4."""
    count = max(len(rgb), 1)
    if width:
        height = math.ceil(count / width)
    else:
        width = 4 * math.ceil(math.sqrt(count) / 4)
        height = 4 * math.ceil(count / width / 4)
    pixels = np.full((height * width, 4), (0, 0, 0, 255), np.uint8)
    pixels[: len(rgb), :3], pixels[: len(rgb), 3] = rgb, alpha
    return pixels.reshape(height, width, 4)
