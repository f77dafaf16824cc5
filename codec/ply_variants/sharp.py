"""What Apple's SHARP stores after the vertices: its photo's camera, and the colour space."""

from pathlib import Path

import numpy as np

from ...splat.camera import Camera
from ...splat.io.ply import Vertices, columns, field_names
from ..interchange.details import usable_details
from ..interchange.splat_rows import note

_KEYS = "extrinsic", "intrinsic", "image_size", "color_space"


def stated_by_sharp(path: Path, vertices: Vertices) -> tuple[Camera | None, bool]:
    """The camera, and whether colours are linear."""
    if set(_KEYS).isdisjoint(vertices.elements):
        return None, False
    stated = {
        key: columns(table, [key], np.float64)[:, 0]
        for name, table in vertices.others().items()
        for key in _KEYS
        if name != "vertex" and key in field_names(table)
    }
    is_linear = bool(np.any(stated.get("color_space", 0)))
    if "intrinsic" not in stated:
        return None, is_linear
    try:
        camera = _camera(stated)
    except (ValueError, OverflowError):
        note(path, "ignored the malformed camera that it states.")
        return None, is_linear
    return usable_details(path, {"home": camera}).get("home"), is_linear


def _camera(stated: dict[str, np.ndarray]) -> Camera:
    if not all(np.isfinite(values).all() for values in stated.values()):
        raise ValueError
    if "image_size" in stated:
        fx, _, cx, _, fy, cy, _, _, _ = stated["intrinsic"].tolist()
        width, height = stated["image_size"].tolist()
    else:  # the older layout
        fx, fy, width, height = stated["intrinsic"].tolist()
        cx, cy = width / 2, height / 2
    pose = np.eye(4)
    extrinsic = stated.get("extrinsic", pose.flatten())
    if len(extrinsic) == 12:  # the older layout, whose rotation is transposed
        pose[:3] = extrinsic.reshape(3, 4)
        pose[:3, :3] = pose[:3, :3].T.copy()
    else:
        pose[:3] = extrinsic.reshape(4, 4)[:3]
    return Camera(pose, fx, fy, cx, cy, int(width), int(height))
