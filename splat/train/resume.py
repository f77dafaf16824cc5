"""Telling from its pictures whether a saved scene is of a capture, where digests cannot."""

import math
from collections.abc import Sequence

import numpy as np

from ..backends.targets import shrunk, target_of
from ..datasets.capture import View
from ..rendering.renderer import Renderer

_VIEWS = 9
_SIDE = 128  # pixels: coarse enough that poses a little off do not matter
# The median pixel of a scene's own photos misses by under half of its training loss. Photos of
# anything else miss by 0.1 or more. This leaves room for colours that are decoded differently.
_LOSS_SHARE, _TOLERANCE = 0.5, 0.04


def shows_views(renderer: Renderer, views: Sequence[View], loss: float) -> bool:
    """Whether the scene draws them about as well as a run with that loss draws its photos."""
    errors = [_error(renderer, view) for view in views[:: math.ceil(len(views) / _VIEWS)]]
    return bool(np.median(errors) <= _LOSS_SHARE * loss + _TOLERANCE)


def _error(renderer: Renderer, view: View) -> float:
    """Of the median pixel, once exposure is evened out. Margins that were never trained are few."""
    small = shrunk(target_of(view, max(view.camera.width, view.camera.height) / _SIDE))
    counted = np.ones(small.pixels.shape[:2], bool) if small.mask is None else small.mask > 0
    if small.pixels.shape[2] == 4:
        counted &= small.pixels[..., 3] > 0
    if not counted.any():
        return 0.0
    drawn = renderer.draw(small.camera, background=(0.0, 0.0, 0.0)).color.cpu().numpy()[counted]
    photo = small.pixels[counted][:, :3] / 255
    gain = np.median(photo) / max(np.median(drawn), 1e-3)
    return float(np.median(np.abs(gain * drawn - photo).mean(axis=1)))
