"""Encoding SPZ version 3, the newest that needs no zstd and that most readers take."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...splat.gaussians import Gaussians
from ...splat.transform import transformed
from ..interchange.export import Losses, exporting
from ..interchange.ply_comments import scene_comments
from ..interchange.prominence import NEGLIGIBLE, Prominence
from ..interchange.quantised import LOG_SCALE_BOUNDS, to_bytes, to_colors, to_smallest_three
from ..interchange.splat_rows import SplatRows
from .container import (
    COLOR_UNIT,
    LOG_SCALE_STEP,
    MAX_FRACTION_BITS,
    MIN_LOG_SCALE,
    NAME,
    Packed,
    save,
)
from .extensions import STANDARD_AXES, Notes, axes_matrix, stating

_LARGEST = (1 << 23) - 1
_MAX_LOG_SCALE = MIN_LOG_SCALE + 255 * LOG_SCALE_STEP
_STEPS_PER_RADIUS = 4096  # at least: a quarter of a pixel. Finer steps only add noise to compress
_FEWEST_STEPS_PER_RADIUS = 1024  # if that brings far Gaussians into range
_FAR = 64  # radii of the scene: from there on, a viewer sees little parallax
_SH_STEP = 6  # in bytes, for a Gaussian of mean weight. Steps go as 1 / sqrt(weight)
_SH_STEPS = 2, 8  # the finest and the coarsest. The reference writer's 16 costs 4 dB or more


def write(path: Path, scene: Gaussians, spz_axes: str = STANDARD_AXES) -> None:
    axes = axes_matrix(spz_axes)
    with exporting(path, NAME, scene) as (rows, losses):
        rows = losses.up_to_degree(rows, 4)
        prominence = Prominence.of(rows)
        if (unit := _unit(rows, prominence)) != 1:
            losses.note(f"scales the world by {1 / unit:.3g} to fit; other readers leave it so")
        if not (axes / unit == np.eye(3)).all():
            scene = transformed(rows.gaussians(like=scene), axes / unit)
            rows = SplatRows.of(scene).finite(path, losses.note)
            prominence = Prominence.of(rows)
        bits = _fraction_bits(rows, prominence)
        reach = min(_reach_of_positions(rows, prominence, bits), _reach_of_scales(rows, prominence))
        rows = losses.drawn_in(rows, prominence, reach)
        notes = Notes(unit, scene_comments(replace(scene, antialiased=False)))
        arrays = _arrays(rows, bits, prominence.weights, losses)
        stated = stating(spz_axes, notes, any(scene.origin))
        save(path, Packed(3, bits, scene.antialiased, arrays, *stated))


def _unit(rows: SplatRows, prominence: Prominence) -> float:
    """1, unless the world is too small or too large for the format's fixed ranges."""
    least = (np.abs(prominence.centre).max() + 4 * prominence.radius) / _LARGEST  # for positions
    fitted = 2.0 ** max(round(math.log2(prominence.radius)), math.ceil(math.log2(least)))
    smallest = np.exp(rows.log_scales.min(axis=1).clip(*LOG_SCALE_BOUNDS))
    largest = _visible_sizes(rows, prominence)

    def loss(unit: float) -> float:
        factors = prominence.shrinkage(_reach_of_scales(rows, prominence, unit))
        low, high = (unit * math.exp(end) / factors for end in (MIN_LOG_SCALE, _MAX_LOG_SCALE))
        errors = np.maximum(low - smallest, largest - high).clip(min=0)
        return prominence.loss(errors + prominence.parallax(factors))

    as_it_is = loss(1.0) if least <= 1 else math.inf
    return fitted if as_it_is > NEGLIGIBLE and as_it_is > 2 * loss(fitted) else 1.0


def _fraction_bits(rows: SplatRows, prominence: Prominence) -> int:
    """The reference writer's 12 suit one size of world. Readers take whatever the header says."""

    def resolving(steps: int) -> int:
        return math.ceil(math.log2(steps / prominence.radius))

    def covering(extent: float) -> int:
        return math.floor(math.log2(_LARGEST / max(extent, prominence.radius)))

    everything = covering(float(np.abs(rows.means).max(initial=0)))
    bulk = covering(np.abs(prominence.centre).max() + _FAR * prominence.radius)
    bits = min(resolving(_STEPS_PER_RADIUS), max(everything, bulk))
    if everything >= resolving(_FEWEST_STEPS_PER_RADIUS):
        bits = min(bits, everything)
    return min(max(bits, 0), MAX_FRACTION_BITS)


def _reach_of_positions(rows: SplatRows, prominence: Prominence, bits: int) -> float:
    limit = _LARGEST / 2.0**bits
    if float(np.abs(rows.means).max(initial=0)) <= limit:
        return math.inf
    return max(limit - np.abs(prominence.centre).max(), 2 * prominence.radius)


def _reach_of_scales(rows: SplatRows, prominence: Prominence, unit: float = 1.0) -> float:
    """A far sky whose Gaussians are too large for the format fits if it is drawn in."""
    excess = _visible_sizes(rows, prominence) / (unit * math.exp(_MAX_LOG_SCALE))
    far = _FAR * prominence.radius
    chosen = (excess > 1) & (prominence.distances > far)
    return max(far, (prominence.distances[chosen] / excess[chosen]).min(initial=math.inf))


def _visible_sizes(rows: SplatRows, prominence: Prominence) -> np.ndarray:
    """The largest scales. What fills the view looks no different for being larger still."""
    largest = np.exp(rows.log_scales.max(axis=1).clip(*LOG_SCALE_BOUNDS))
    return np.minimum(largest, 2 * prominence.distances)


def _arrays(rows: SplatRows, bits: int, weights: np.ndarray, losses: Losses) -> list[np.ndarray]:
    count = len(rows)
    fixed = np.rint(rows.means * np.float64(2**bits)).clip(-_LARGEST, _LARGEST).astype("<i4", "C")
    low, high = (float(to_colors(np.array(end / COLOR_UNIT))) for end in (-0.5, 0.5))
    colors = losses.clamped(to_colors(rows.sh[:, 0]), low, high, "colours", slack=1 / 255)
    log_scales = losses.clamped(
        np.maximum(rows.log_scales, MIN_LOG_SCALE),  # `_unit` saw to it that this does not show
        MIN_LOG_SCALE,
        _MAX_LOG_SCALE,
        "log scales",
    )
    largest, others = to_smallest_three(np.roll(rows.quats, -1, axis=1))
    fields = np.rint(np.abs(others) * 511).astype(np.uint32) | (others < 0) * np.uint32(512)
    words = largest << 30 | fields[:, 0] << 20 | fields[:, 1] << 10 | fields[:, 2]
    higher = losses.clamped(rows.sh[:, 1:], -1, 1, "SH")
    return [
        fixed.view(np.uint8).reshape(count, 3, 4)[..., :3].reshape(count, 9),
        to_bytes(255 * rows.opacities[:, None]),
        to_bytes((colors - low) * (255 / (high - low))),
        to_bytes((log_scales - MIN_LOG_SCALE) / LOG_SCALE_STEP),
        words.astype("<u4")[:, None].view(np.uint8),
        _sh_bytes(higher.reshape(count, 3 * higher.shape[1]), weights),
    ]


def _sh_bytes(higher: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rounded more coarsely the less a Gaussian shows, since round numbers compress well."""
    wanted = _SH_STEP / np.sqrt(weights * len(weights))
    steps = np.exp2(np.rint(np.log2(wanted))).clip(*_SH_STEPS).astype(np.float32)[:, None]
    levels = higher * (128 / steps)
    np.rint(levels, out=levels)
    levels *= steps
    levels += 128
    return levels.clip(0, 255, out=levels).astype(np.uint8)
