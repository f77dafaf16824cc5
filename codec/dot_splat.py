"""antimatter15's .splat: 32 bytes a Gaussian, with no header and no view-dependent colour."""

from pathlib import Path

import numpy as np

from ..splat.gaussians import Gaussians
from ..splat.io.atomic import atomic_file
from .checks import damaged, require_room_to_read
from .interchange.arrays import (
    LOG_SCALE_BOUNDS,
    GaussianArrays,
    from_colors,
    log_scales_of,
    logit,
    note,
    to_bytes,
    to_colors,
    unit_quats,
)
from .interchange.export import Saliency, exporting

NAME = ".splat"

_RECORD = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("quat", "u1", 4)])
_CARRIED = {
    "origin": "the origin",
    "up": "the up direction",
    "home": "the home camera",
    "antialiased": "the antialiased mode",
    "background": "the background",
}


def read(path: Path) -> Gaussians:
    count, extra = divmod(size := path.stat().st_size, _RECORD.itemsize)
    if extra:
        raise damaged(path, f"is cut short, or no .splat: {size:,} bytes are not a multiple of 32.")
    require_room_to_read(path, NAME, count, 0)
    records = np.fromfile(path, _RECORD)
    quats = records["quat"] / np.float32(128) - 1
    # With no header, unit quaternions are all that tells a scene from any other bytes.
    if 2 * (np.abs(np.linalg.norm(quats, axis=1) - 1) < 0.1).sum() < count:
        raise damaged(path, "is named .splat, but does not hold Gaussians.")
    if not count:
        note(path, "is empty, and so is its scene.")
    rgba = records["rgba"] / np.float32(255)
    sh = from_colors(rgba[:, None, :3])
    log_scales = log_scales_of(path, records["scale"])
    rows = GaussianArrays(records["mean"], quats, log_scales, logit(rgba[:, 3]), sh)
    return rows.finite(path).gaussians()


def write(path: Path, scene: Gaussians) -> None:
    with exporting(path, NAME, scene) as (rows, report):
        rows = report.up_to_degree(rows, 0)
        if lost := [what for name, what in _CARRIED.items() if np.any(getattr(scene, name))]:
            report.note(f"drops {', '.join(lost)}")
        colors = report.clamped(to_colors(rows.sh[:, 0]), 0, 1, "colours", slack=1 / 255)
        records = np.empty(len(rows), _RECORD)
        records["mean"] = rows.means
        records["scale"] = np.exp(report.clamped(rows.log_scales, *LOG_SCALE_BOUNDS, "log scales"))
        records["rgba"] = to_bytes(255 * np.column_stack([colors, rows.opacities]))
        records["quat"] = to_bytes(128 * unit_quats(rows.quats) + 128)
        # Viewers draw a file while it arrives, so what shows most goes first.
        order = np.argsort(-Saliency.of(rows).weights, kind="stable")
        with atomic_file(path) as file:
            file.write(records[order].data)
