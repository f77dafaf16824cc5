"""Measures how much each Gaussian contributes to a view, without drawing it."""

import numpy as np

from .. import rows as layout
from . import _native
from .machine import default_machine


class Weigher:
    def __init__(
        self, means: np.ndarray, quats: np.ndarray, scales: np.ndarray, opacities: np.ndarray
    ) -> None:
        arrays = (np.ascontiguousarray(a, np.float32) for a in (means, quats, scales, opacities))
        self._gaussians, self._opacities = (*arrays, None), opacities
        self._machine = default_machine()
        self._frame = _native.Frame(self._machine)
        padded = layout.round_up(len(means))
        self._rows = np.empty((padded, layout.row_floats(0)), np.float32)
        self._reach = np.empty((2, padded), np.float32)

    def weights(self, camera: np.ndarray, width: int, height: int) -> np.ndarray:
        """Returns each Gaussian's squared blending weight, summed over the pixels, as [N].
        Antialiasing spreads a small Gaussian thinly, which lowers that sum, so it is scaled back
        up: a small view then gives what a large one would."""
        projected, count = (self._rows, self._reach), len(self._opacities)
        _native.project(self._machine, self._gaussians, 0, camera, *projected)
        self._frame.bin(*projected, width, height)
        self._frame.sort()
        weights = np.empty(len(self._rows), np.float32)
        self._frame.weigh(*projected, weights)
        return weights[:count] * self._opacities / self._rows[:count, layout.OPACITY].clip(1e-3)
