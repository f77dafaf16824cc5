"""What one camera shows of a new frame, and where that differs from before."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..datasets.capture import View
from ..gaussians import Vector
from . import hyperparameters
from .grid import Grid, widened


@dataclass(frozen=True, eq=False)
class Sighting:
    view: View
    grid: Grid
    colors: np.ndarray  # [h, w, 3] uint8
    counted: np.ndarray  # [h, w]: cells that are not masked
    changed: np.ndarray  # [h, w]

    @staticmethod
    def of(view: View, before: np.ndarray, background: Vector) -> "Sighting":
        """`before` is how each cell looked when it last changed, so slow motion adds up."""
        grid = Grid.of(view.camera)
        colors, counted = grid.colors(view, background), grid.counted(view)
        difference = (colors.astype(np.int16) - before).transpose(2, 0, 1).copy()
        sample = difference[:, counted][:, ::5] if counted.any() else difference[:, 0]
        flicker = np.median(sample, axis=1)
        noise = np.median(np.abs(sample - flicker[:, None]).max(0))
        threshold = max(hyperparameters.LEAST_CHANGE, hyperparameters.NOISE_FACTOR * noise)
        # A small change of the whole picture is the camera's. A large one is the light's.
        flicker = flicker.clip(-hyperparameters.LEAST_CHANGE, hyperparameters.LEAST_CHANGE).astype(
            np.int16
        )
        difference = (difference - flicker[:, None, None]) * counted
        smooth = ndimage.uniform_filter(difference, hyperparameters.SOFT_SIDE, axes=(1, 2))
        whole, sharp = np.abs(difference).max(0), np.abs(difference - smooth).max(0)
        changed = (whole > threshold) & (
            (sharp > threshold) | (whole > hyperparameters.LEAST_SOFT_CHANGE)
        )
        return Sighting(view, grid, colors, counted, changed)

    def remembered(self, before: np.ndarray) -> np.ndarray:
        """The next frame's `before`."""
        return np.where(widened(self.changed, 1)[..., None], self.colors, before)
