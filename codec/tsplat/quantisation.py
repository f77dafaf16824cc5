"""Quantising positions, shapes, opacities and base colours, as finely as their errors show.

One `level` sets every step: the mean squared error that each stored number may add to a picture.
Equal errors everywhere are the best use of the bits.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from ...raster.packed import COLOR, GROUP, ROOT_OPACITY
from .importance import DILATION
from .planes import Symbols, places_of

# Changing a Gaussian's outline shows as much as its colour differs from what lies behind it.
# These times its weight are the squared error in a picture for a change of 1. They come from
# the renderer's squared derivatives on trained scenes. Halving one costs about 1% in size.
POSITION_CONTRAST = 0.06  # for a move of one standard deviation
# A move also swaps neighbours in depth order. That error grows as the move, not as its square.
SWAP_CONTRAST = 3e-4
ROTATION_CONTRAST = 0.02
SCALE_CONTRAST = 0.1
OPACITY_CONTRAST = 0.45

LARGEST_VALUE = 60.0  # of a log scale or a colour: with the finest steps, it fits 16 bits
_FINEST = np.array([*[2.0**-13] * 3, *[2.0**-9] * 3, 2.0**-10, *[2.0**-9] * 3])
_COARSEST = np.array([*[0.25] * 3, *[0.5] * 3, 0.125, *[0.125] * 3])
_FINEST_SPACING, _COARSEST_SPACING = 1e-4, 1.0  # in standard deviations


@dataclass(frozen=True, eq=False)
class Attributes:
    """Whole groups of Gaussians, as they will be stored but not yet rounded."""

    means: np.ndarray  # [3, G, GROUP] float64
    values: np.ndarray  # [SYMBOLS, G * GROUP]
    sensitivities: np.ndarray  # [SYMBOLS]: the mean squared error for a change of 1
    sizes: np.ndarray  # [G]: the standard deviation, as far as a move is concerned
    weights: np.ndarray  # [G]: the mean of each group

    def quantised(self, level: float, color_shifts: np.ndarray) -> Symbols:
        steps = np.sqrt(12 * level / self.sensitivities).clip(_FINEST, _COARSEST)
        steps[ROOT_OPACITY] = 1 / np.ceil(1 / steps[ROOT_OPACITY])  # opaque stays opaque
        steps = steps.astype(np.float32)
        values = self.values.copy()
        values[COLOR] = (values[COLOR] + color_shifts.T).clip(-LARGEST_VALUE, LARGEST_VALUE)
        allowed = level / self.weights
        spacings = np.minimum(
            np.sqrt(12 * allowed / POSITION_CONTRAST), 2 * allowed / SWAP_CONTRAST
        )
        spacings = spacings.clip(_FINEST_SPACING, _COARSEST_SPACING) * self.sizes
        spacings = spacings.clip(1e-30, 1e30).astype(np.float32)
        spacings.view(np.uint32)[:] &= 0xFFFF0000  # two bytes say it well enough
        places = places_of(self.means / spacings[:, None])
        return Symbols(spacings, places, steps, np.rint(values / steps[:, None]).astype(np.int16))


def attributes_of(
    means: np.ndarray,
    shapes: tuple[np.ndarray, np.ndarray],
    opacities: np.ndarray,
    colors: np.ndarray,
    weights: np.ndarray,
    pixel_sizes: np.ndarray,
) -> Attributes:
    """Prepares Gaussians for quantising. `shapes` are quaternions and log scales, and `colors` are
    along the stored colour axes."""
    turns, log_scales = _canonical_shapes(*shapes)
    values = np.vstack([turns.T, log_scales.T, np.sqrt(opacities), colors.T], dtype=np.float32)
    # On the screen, no axis is thinner than the dilation, nor than a tilted neighbour makes it.
    variances = np.exp(2 * log_scales.T.astype(np.float64))
    dilated = variances + DILATION * np.square(pixel_sizes, dtype=np.float64)
    seen = dilated + 0.1 * dilated[1]
    pairs = (0, 1), (0, 2), (1, 2)
    unevenness = sum((variances[i] - variances[j]) ** 2 / (seen[i] * seen[j]) for i, j in pairs)
    per_weight = (
        *[ROTATION_CONTRAST * np.minimum(unevenness + 0.05, 1e6)] * 3,
        *(SCALE_CONTRAST * (np.square(variances / seen) + 0.01)),
        OPACITY_CONTRAST / opacities.clip(0.01),
        *[1.0] * 3,
    )
    sensitivities = np.array([np.mean(weights * factor) for factor in per_weight])
    group_weights = weights.reshape(-1, GROUP).mean(1, np.float64)
    sharpness = (weights * (1 / dilated).mean(0)).reshape(-1, GROUP).mean(1) / group_weights
    grouped = means.T.astype(np.float64).reshape(3, -1, GROUP)
    return Attributes(grouped, values, sensitivities, sharpness**-0.5, group_weights)


def _canonical_shapes(quats: np.ndarray, log_scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Picks one of the 24 ways to write each ellipsoid: axes from the longest down, and w the
    largest component. Returns x, y and z over w, and the log scales."""
    order = np.argsort(-log_scales, axis=1, kind="stable")
    w, x, y, z = quats.T / np.abs(quats).max(1)
    a, b, c, d = _REORDERINGS[order[:, 0], order[:, 1]].T
    w, x, y, z = (
        w * a - x * b - y * c - z * d,
        w * b + x * a + y * d - z * c,
        w * c - x * d + y * a + z * b,
        w * d + x * c - y * b + z * a,
    )
    half_turns = np.array([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]])
    chosen = half_turns[np.abs(half_turns[:, 0]).argmax(0), :, np.arange(len(quats))]
    sorted_logs = np.take_along_axis(log_scales, order, 1).clip(-LARGEST_VALUE, LARGEST_VALUE)
    return chosen[:, 1:] / chosen[:, :1], sorted_logs


def _reorderings() -> np.ndarray:
    """Returns, at [first, second], the quaternion (wxyz) that takes x and y to those axes."""
    turns, axes = np.zeros((3, 3, 4), np.float32), np.eye(3)
    for first, second in zip(*np.nonzero(1 - axes), strict=True):
        columns = axes[first], axes[second], np.cross(axes[first], axes[second])
        turns[first, second] = np.roll(Rotation.from_matrix(np.stack(columns, 1)).as_quat(), 1)
    return turns


_REORDERINGS = _reorderings()
