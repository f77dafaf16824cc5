"""Niantic's SPZ: fixed-point positions and bytes for the rest, compressed array by array.

Versions 1 to 4 are read. Version 3 is written: the newest that needs no zstd, and that most readers
take.
"""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...splat.gaussians import DETAILS, Gaussians
from ...splat.transform import transformed
from ..interchange.arrays import (
    LOG_SCALE_BOUNDS,
    GaussianArrays,
    from_smallest_three,
    logit,
    missing_component,
    to_bytes,
    to_colors,
    to_smallest_three,
)
from ..interchange.export import NEGLIGIBLE, ExportReport, Saliency, exporting
from ..interchange.metadata import apply_comments, scene_comments, valid_metadata
from .container import (
    COLOR_UNIT,
    LOG_SCALE_STEP,
    MAX_FRACTION_BITS,
    MIN_LOG_SCALE,
    NAME,
    STANDARD_AXES,
    Notes,
    Packed,
    axes_matrix,
    encode_extensions,
    load,
    recognises,
    save,
    stated_axes,
    stated_notes,
)

_LARGEST = (1 << 23) - 1
_MAX_LOG_SCALE = MIN_LOG_SCALE + 255 * LOG_SCALE_STEP
_STEPS_PER_RADIUS = 4096  # at least: a quarter of a pixel. Finer steps only add noise to compress
_FEWEST_STEPS_PER_RADIUS = 1024  # if that brings far Gaussians into range
_FAR = 64  # radii of the scene: from there on, a viewer sees little parallax
_SH_STEP = 6  # in bytes, for a Gaussian of mean weight. Steps go as 1 / sqrt(weight)
_SH_STEPS = 2, 8  # the finest and the coarsest. The reference writer's 16 costs 4 dB or more
__all__ = ["NAME", "read", "recognises", "write"]


def read(path: Path, spz_axes: str | None = None) -> Gaussians:
    packed = load(path)
    axes = axes_matrix(stated_axes(path, packed) if spz_axes is None else spz_axes)
    notes = stated_notes(path, packed)
    scene = replace(_rows(packed).finite(path).gaussians(), antialiased=packed.antialiased)
    scene = transformed(apply_comments(path, scene, notes.comments), axes * notes.unit)
    if notes.unit <= 1:
        return scene
    # Scaling up may have made values overflow.
    metadata = valid_metadata(path, {name: getattr(scene, name) for name in DETAILS})
    return replace(GaussianArrays.of(scene).finite(path).gaussians(), **metadata)


def _rows(packed: Packed) -> GaussianArrays:
    positions, alphas, colors, scales, rotations, higher = packed.arrays
    count, rest = len(higher), higher.shape[1] // 3
    sh = np.empty((count, 1 + rest, 3), np.float32)
    sh[:, 0] = (colors / np.float32(255) - 0.5) / COLOR_UNIT
    np.multiply(higher.reshape(count, rest, 3), np.float32(1 / 128), out=sh[:, 1:])
    sh[:, 1:] -= 1
    return GaussianArrays(
        means=_means(positions, packed),
        quats=np.roll(_xyzw(rotations), 1, axis=1),
        log_scales=scales * np.float32(LOG_SCALE_STEP) + MIN_LOG_SCALE,
        logit_opacities=logit(alphas[:, 0] / np.float32(255)),
        sh=sh,
    )


def _means(positions: np.ndarray, packed: Packed) -> np.ndarray:
    if packed.version == 1:
        return positions.view("<f2").astype(np.float32)
    # The three bytes go at the top of an int32, which gives them its sign.
    words = np.pad(positions.reshape(-1, 3), ((0, 0), (1, 0))).view("<i4").reshape(-1, 3)
    return words.astype(np.float32) * 2.0 ** -(8 + packed.fraction_bits)


def _xyzw(rotations: np.ndarray) -> np.ndarray:
    if rotations.shape[1] == 3:
        xyz = rotations / np.float32(127.5) - 1
        return np.column_stack([xyz, missing_component(xyz)])
    words = rotations.view("<u4")
    fields = words >> np.array([20, 10, 0], np.uint32)
    others = (fields & 511).astype(np.float32) / 511
    return from_smallest_three(words[:, 0] >> 30, np.where(fields & 512, -others, others))


def write(path: Path, scene: Gaussians, spz_axes: str = STANDARD_AXES) -> None:
    axes = axes_matrix(spz_axes)
    with exporting(path, NAME, scene) as (rows, report):
        rows = report.up_to_degree(rows, 4)
        saliency = Saliency.of(rows)
        if (unit := _unit(rows, saliency)) != 1:
            report.note(f"scales the world by {1 / unit:.3g} to fit; other readers leave it so")
        if not (axes / unit == np.eye(3)).all():
            scene = transformed(rows.gaussians(like=scene), axes / unit)
            rows = GaussianArrays.of(scene).finite(path, report.note)
            saliency = Saliency.of(rows)
        bits = _fraction_bits(rows, saliency)
        reach = min(_reach_of_positions(rows, saliency, bits), _reach_of_scales(rows, saliency))
        rows = report.contracted(rows, saliency, reach)
        notes = Notes(unit, scene_comments(replace(scene, antialiased=False)))
        arrays = _arrays(rows, bits, saliency.weights, report)
        stated = encode_extensions(spz_axes, notes, any(scene.origin))
        save(path, Packed(3, bits, scene.antialiased, arrays, *stated))


def _unit(rows: GaussianArrays, saliency: Saliency) -> float:
    """Returns the unit of length: 1, unless the world does not fit the format's fixed ranges."""
    least = (np.abs(saliency.centre).max() + 4 * saliency.radius) / _LARGEST  # for positions
    fitted = 2.0 ** max(round(math.log2(saliency.radius)), math.ceil(math.log2(least)))
    smallest = np.exp(rows.log_scales.min(axis=1).clip(*LOG_SCALE_BOUNDS))
    largest = _visible_sizes(rows, saliency)

    def loss(unit: float) -> float:
        factors = saliency.shrinkage(_reach_of_scales(rows, saliency, unit))
        low, high = (unit * math.exp(end) / factors for end in (MIN_LOG_SCALE, _MAX_LOG_SCALE))
        errors = np.maximum(low - smallest, largest - high).clip(min=0)
        return saliency.loss(errors + saliency.parallax(factors))

    as_it_is = loss(1.0) if least <= 1 else math.inf
    return fitted if as_it_is > NEGLIGIBLE and as_it_is > 2 * loss(fitted) else 1.0


def _fraction_bits(rows: GaussianArrays, saliency: Saliency) -> int:
    """Chooses the fixed-point precision. The reference writer's 12 bits suit only one size of
    world, and readers take whatever the header says."""

    def resolving(steps: int) -> int:
        return math.ceil(math.log2(steps / saliency.radius))

    def covering(extent: float) -> int:
        return math.floor(math.log2(_LARGEST / max(extent, saliency.radius)))

    everything = covering(float(np.abs(rows.means).max(initial=0)))
    bulk = covering(np.abs(saliency.centre).max() + _FAR * saliency.radius)
    bits = min(resolving(_STEPS_PER_RADIUS), max(everything, bulk))
    if everything >= resolving(_FEWEST_STEPS_PER_RADIUS):
        bits = min(bits, everything)
    return min(max(bits, 0), MAX_FRACTION_BITS)


def _reach_of_positions(rows: GaussianArrays, saliency: Saliency, bits: int) -> float:
    limit = _LARGEST / 2.0**bits
    if float(np.abs(rows.means).max(initial=0)) <= limit:
        return math.inf
    return max(limit - np.abs(saliency.centre).max(), 2 * saliency.radius)


def _reach_of_scales(rows: GaussianArrays, saliency: Saliency, unit: float = 1.0) -> float:
    """Returns the radius to contract to, so that a far sky's scales fit the format."""
    excess = _visible_sizes(rows, saliency) / (unit * math.exp(_MAX_LOG_SCALE))
    far = _FAR * saliency.radius
    chosen = (excess > 1) & (saliency.distances > far)
    return max(far, (saliency.distances[chosen] / excess[chosen]).min(initial=math.inf))


def _visible_sizes(rows: GaussianArrays, saliency: Saliency) -> np.ndarray:
    """Returns the largest scales, capped at the size that fills the view."""
    largest = np.exp(rows.log_scales.max(axis=1).clip(*LOG_SCALE_BOUNDS))
    return np.minimum(largest, 2 * saliency.distances)


def _arrays(
    rows: GaussianArrays, bits: int, weights: np.ndarray, report: ExportReport
) -> list[np.ndarray]:
    count = len(rows)
    fixed = np.rint(rows.means * np.float64(2**bits)).clip(-_LARGEST, _LARGEST).astype("<i4", "C")
    low, high = (float(to_colors(np.array(end / COLOR_UNIT))) for end in (-0.5, 0.5))
    colors = report.clamped(to_colors(rows.sh[:, 0]), low, high, "colours", slack=1 / 255)
    log_scales = report.clamped(
        np.maximum(rows.log_scales, MIN_LOG_SCALE),  # `_unit` saw to it that this does not show
        MIN_LOG_SCALE,
        _MAX_LOG_SCALE,
        "log scales",
    )
    largest, others = to_smallest_three(np.roll(rows.quats, -1, axis=1))
    fields = np.rint(np.abs(others) * 511).astype(np.uint32) | (others < 0) * np.uint32(512)
    words = largest << 30 | fields[:, 0] << 20 | fields[:, 1] << 10 | fields[:, 2]
    higher = report.clamped(rows.sh[:, 1:], -1, 1, "SH")
    return [
        fixed.view(np.uint8).reshape(count, 3, 4)[..., :3].reshape(count, 9),
        to_bytes(255 * rows.opacities[:, None]),
        to_bytes((colors - low) * (255 / (high - low))),
        to_bytes((log_scales - MIN_LOG_SCALE) / LOG_SCALE_STEP),
        words.astype("<u4")[:, None].view(np.uint8),
        _sh_bytes(higher.reshape(count, 3 * higher.shape[1]), weights),
    ]


def _sh_bytes(higher: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rounds harmonics more coarsely the less a Gaussian shows, so that they compress well."""
    wanted = _SH_STEP / np.sqrt(weights * len(weights))
    steps = np.exp2(np.rint(np.log2(wanted))).clip(*_SH_STEPS).astype(np.float32)[:, None]
    levels = higher * (128 / steps)
    np.rint(levels, out=levels)
    levels *= steps
    levels += 128
    return levels.clip(0, 255, out=levels).astype(np.uint8)
