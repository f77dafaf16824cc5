"""The photos at each size of the resolution ramp."""

import numpy as np

from ..captures.capture import View
from ..captures.resample import downscaled_size, resize_area
from .step import Target


def target_of(view: View, shrink: float = 1) -> Target:
    size = downscaled_size(view.camera.width, view.camera.height, max(shrink, 1))
    return Target(view, view.camera.resized(max(size[0], 1), max(size[1], 1)))


def shrunk(target: Target) -> View:
    """The view with its photo and mask at the target's size."""
    view, size = target.view, (target.camera.width, target.camera.height)
    mask = view.mask
    if mask is not None:  # a pixel counts only if all of it does
        mask = (resize_area(mask, *size) == 255) * np.uint8(255)
    return View(view.name, view.path, target.camera, resize_area(view.pixels, *size), mask)


class ShrunkViews:
    """Keeps each view at the size that it was last asked for."""

    def __init__(self) -> None:
        self._views: dict[View, View] = {}

    def get(self, target: Target) -> View:
        view = self._views.get(target.view)
        if view is None or view.pixels.shape[:2] != (target.camera.height, target.camera.width):
            view = self._views[target.view] = shrunk(target)
        return view
