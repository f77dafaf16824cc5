"""Decoding SPZ versions 1 to 4."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...splat.gaussians import DETAILS, Gaussians
from ...splat.transform import transformed
from ..interchange.details import usable_details
from ..interchange.ply_comments import apply_comments
from ..interchange.quantised import from_smallest_three, missing_component
from ..interchange.splat_rows import SplatRows, logit
from .container import COLOR_UNIT, LOG_SCALE_STEP, MIN_LOG_SCALE, Packed, load
from .extensions import axes_matrix, stated_axes, stated_notes


def read(path: Path, spz_axes: str | None = None) -> Gaussians:
    packed = load(path)
    axes = axes_matrix(stated_axes(path, packed) if spz_axes is None else spz_axes)
    notes = stated_notes(path, packed)
    scene = replace(_rows(packed).finite(path).gaussians(), antialiased=packed.antialiased)
    scene = transformed(apply_comments(path, scene, notes.comments), axes * notes.unit)
    if notes.unit <= 1:
        return scene
    details = usable_details(path, {name: getattr(scene, name) for name in DETAILS})
    return replace(SplatRows.of(scene).finite(path).gaussians(), **details)  # they may overflow


def _rows(packed: Packed) -> SplatRows:
    positions, alphas, colors, scales, rotations, higher = packed.arrays
    count, rest = len(higher), higher.shape[1] // 3
    sh = np.empty((count, 1 + rest, 3), np.float32)
    sh[:, 0] = (colors / np.float32(255) - 0.5) / COLOR_UNIT
    np.multiply(higher.reshape(count, rest, 3), np.float32(1 / 128), out=sh[:, 1:])
    sh[:, 1:] -= 1
    return SplatRows(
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
