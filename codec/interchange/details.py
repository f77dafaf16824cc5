"""Checking what a file says of a scene besides its Gaussians, which are whole without it."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ...raster.records import MAX_IMAGE_SIDE
from ...splat.camera import Camera
from ...splat.datasets.lenses.models import LARGEST_PARAMETER, SHORTEST_FOCAL
from ...splat.gaussians import LARGEST, Vector
from .splat_rows import SceneWarning

ROTATION_TOLERANCE = 1e-2  # other tools round to a few digits
_FAR_FROM_ZERO = 100  # radii of the scene; there, a step of float32 is 1e-5 of the radius


def usable_details(path: Path, details: dict[str, Any]) -> dict[str, Any]:
    """Of these keywords of `Gaussians`, those that make sense. A warning names the rest."""
    unusable = [
        name
        for name, is_usable in _CHECKS.items()
        if details.get(name) is not None and not is_usable(details[name])
    ]
    if unusable:
        message = f"{path}: ignored the impossible {' and '.join(unusable)} that it states."
        warnings.warn(message, SceneWarning, stacklevel=2)
    return {name: value for name, value in details.items() if name not in unusable}


def origin_near(points: np.ndarray) -> np.ndarray:
    """Zero, or a round position among float64 points [N, 3] that float32 would blur."""
    points = points[(np.abs(points) < LARGEST).all(axis=1)]
    if not len(points):
        return np.zeros(3)
    centre = np.median(points, axis=0)
    radius = float(np.median(np.linalg.norm(points - centre, axis=1))) or 1.0
    if np.abs(centre).max() <= _FAR_FROM_ZERO * radius:
        return np.zeros(3)
    return centre.round(-int(np.floor(np.log10(radius)))) + 0.0  # no negative zero


def is_rotation(matrix: np.ndarray) -> bool:
    if not (np.abs(matrix) < 2).all():
        return False
    skew = np.abs(matrix @ matrix.T - np.eye(3)).max()
    return bool(skew <= ROTATION_TOLERANCE and np.linalg.det(matrix) > 0)


def _is_bounded(vector: Vector | np.ndarray) -> bool:
    return bool(np.abs(vector).max() < LARGEST)


def _is_direction(vector: Vector) -> bool:
    return bool(1 / LARGEST < np.abs(vector).max() < LARGEST)


def _is_camera(camera: Camera) -> bool:
    return (
        all(1 <= side <= MAX_IMAGE_SIDE for side in (camera.width, camera.height))
        and min(camera.fx, camera.fy) >= SHORTEST_FOCAL
        and np.abs(camera.intrinsics).max() < LARGEST_PARAMETER
        and _is_bounded(camera.world_to_camera)
        and (is_rotation(camera.rotation) or is_rotation(-camera.rotation))  # in mirrored axes
    )


_CHECKS = {
    "origin": _is_bounded,
    "up": _is_direction,
    "home": _is_camera,
    "background": _is_bounded,
}
