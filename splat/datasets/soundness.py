"""Checking a capture that a program has made itself. One that was loaded always passes."""

import numpy as np

from ..errors import InputError
from .capture import Capture, View

_REMEDY = "docs/api.md describes a Capture and a View."
_MASK_STRIDE = 16  # a mask may be on disk, so most of it is read only if it is suspect


def require_sound(capture: Capture) -> None:
    if not capture.training_views:
        raise InputError("the capture", "it has no view to train on.", "Hold fewer out.")
    points, colors = capture.points, capture.point_colors
    if not (_is_array(points, np.floating) and points.shape[1:] == (3,)):
        raise InputError("the capture", "its points are not an array [P, 3] of floats.", _REMEDY)
    if not (_is_array(colors, np.uint8) and colors.shape == points.shape):
        cause = f"its point_colors are not an array {list(points.shape)} of uint8."
        raise InputError("the capture", cause, _REMEDY)
    for view in capture.views:
        if fault := _fault_of(view):
            raise InputError(view.name, fault, _REMEDY)


def _fault_of(view: View) -> str | None:
    camera, pixels, mask = view.camera, view.pixels, view.mask
    size, pose = (camera.height, camera.width), camera.world_to_camera
    if not (pose.shape == (4, 4) and np.isfinite(pose).all()):
        return "its world_to_camera is not a finite [4, 4] array."
    if not (np.isfinite(camera.intrinsics).all() and min(camera.fx, camera.fy, *size) > 0):
        return "its camera's focal lengths and size are not all positive and finite."
    if not (_is_array(pixels, np.uint8) and pixels.shape in ((*size, 3), (*size, 4))):
        return f"its pixels are not an array [{size[0]}, {size[1]}, 3 or 4] of uint8."
    if mask is None:
        return None
    if not (_is_array(mask, np.uint8) and mask.shape == size):
        return f"its mask is not an array {list(size)} of uint8."
    if mask[::_MASK_STRIDE, ::_MASK_STRIDE].max() == 1 and mask.max() == 1:
        return "its mask is of 0 and 1, where a pixel that counts needs 255."
    return None


def _is_array(value: object, kind: type[np.generic]) -> bool:
    return isinstance(value, np.ndarray) and np.issubdtype(value.dtype, kind)
