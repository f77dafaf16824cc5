"""Testing whether values can be a scene, and detecting values that are stored already activated.

Every test looks at the bulk of the Gaussians, since real scenes have outliers.
"""

from pathlib import Path

import numpy as np

from ...splat.errors import InputError
from .arrays import FLAT_LOG_SCALE, LOG_SCALE_BOUNDS, GaussianArrays

_SAMPLES = 4096
_FEWEST = 32  # Gaussians, for their distribution to say anything
_FEWEST_FOR_RANGES = 100  # to tell a range that is filled from one that happens to hold them
_NEARLY_ALL = 0.995
_WILD_SH = 30  # a colour of 9. Trained scenes' medians are under 2
_ENGULFING = 30  # times the whole scene's reach: such Gaussians draw as one flat colour
# The usual Gaussian of a trained scene measures 0.001 to 0.05 of the scene's radius.
_BLURRED = 0.1
_SMOTHERED = 100  # the sum of the Gaussians' areas, in squared radii
_OPAQUE_LOGIT = 50  # no trainer gets there, as the sigmoid has no slope left
# How far past black and white, in units of white, colours that nobody clamped may go.
_OVERSHOOT = 1.5  # if they are up to 255, which cannot be harmonics
_SLIGHT_OVERSHOOT = 0.05  # if they are up to 1, which can
_REMEDY = "Export the scene again as a standard 3D Gaussian splatting PLY."


def require_scene(path: Path, rows: GaussianArrays, total: int) -> None:
    if cause := implausibility(rows, total):
        raise InputError(path, f"its values cannot be a scene: {cause}.", _REMEDY)


def implausibility(rows: GaussianArrays, total: int) -> str | None:
    """Returns why the values cannot be a scene, or None. `rows` must be drawable, and may be a
    sample of `total` Gaussians."""
    if not len(rows):
        return None
    rows = rows[:: -(-len(rows) // _SAMPLES)]
    largest = rows.log_scales.max(axis=1).astype(np.float64)
    colors = np.abs(rows.sh).max(axis=(1, 2))
    vanishing = largest < LOG_SCALE_BOUNDS[0]
    wild = (colors > _WILD_SH) | vanishing | (largest > LOG_SCALE_BOUNDS[1])
    if wild.sum() > max(2, len(rows) // 2):
        if (usual := _median(colors)) > _WILD_SH:
            what = f"colours are around {usual:.3g}, where harmonics are around 1"
            return f"{what}. They may be from 0 to 255, or of another number type"
        return "most sizes or colours are absurd. They may be of another number type"
    if len(rows) < _FEWEST:
        return None
    (radius, reach), usual = _spread(rows.means), _median(largest)
    # A large world's sizes may stop at 1 too, as on a grid, but there they leave no blur.
    if has_linear_scales(rows) and usual > np.log(radius * np.sqrt(_SMOTHERED / total) or 1):
        return "its sizes look like lengths that were taken for logarithms, so it would be a blur"
    if reach and usual > np.log(_ENGULFING * reach):
        return f"its Gaussians are around {np.exp(usual):.3g} wide, and all lie within {reach:.3g}"
    return None


def has_linear_scales(rows: GaussianArrays) -> bool:
    """Returns whether `log_scales` hold lengths. The sign alone does not tell, since a large
    world's logarithms are all positive too."""
    values = rows.log_scales.astype(np.float64)
    values = values[values != FLAT_LOG_SCALE]
    if len(rows) < _FEWEST or not values.size or (values >= 0).mean() < _NEARLY_ALL:
        return False
    low, usual, high, top = np.quantile(values, [0.1, 0.5, 0.9, 0.99])
    # Lengths pile up against zero, with a long tail. Logarithms have no reason to stop there.
    if 0 < usual < 1 and high >= 3 * low > 0 and high - usual > 1.5 * (usual - low):
        return True
    radius, reach = _spread(rows.means)
    if not (top > 0 and usual < 2 * _BLURRED * radius):  # they would be no scene as lengths
        return False
    if usual < 1:
        size = np.exp(usual) / radius
        return bool(size > _BLURRED and len(rows) * size**2 > _SMOTHERED and usual < 0.3)
    return bool(top < reach and top > np.log(_ENGULFING * reach) and high >= 2 * low)


def opaque_level(rows: GaussianArrays, suspected: bool) -> int:
    """Returns 1 or 255 if `logit_opacities` hold opacities up to that, or else 0. If that is
    already `suspected`, they need not fill the range."""
    values = rows.logit_opacities
    if len(rows) < _FEWEST:
        return 0
    if _within(values, 1) and (suspected or _fill_unit_range(values)):
        return 1
    low, high = np.quantile(values, [0.1, 0.9])
    return 255 if _within(values, 255) and high > _OPAQUE_LOGIT and (suspected or low < high) else 0


def white_level(rows: GaussianArrays) -> int:
    """Returns 1 or 255 if the base harmonics hold colours up to that, or else 0."""
    base = rows.sh[:, 0]
    is_bright = len(rows) and np.quantile(base.max(axis=1), 0.75) > _WILD_SH
    if is_bright and _within(base, 255, _OVERSHOOT):
        return 255
    is_plain = len(rows) >= _FEWEST_FOR_RANGES and not rows.sh[:, 1:].any()
    return int(is_plain and _within(base, 1, _SLIGHT_OVERSHOOT) and _fill_unit_range(base))


def _within(values: np.ndarray, top: float, slack: float = 0) -> bool:
    inside = (values >= -slack * top) & (values <= (1 + slack) * top)
    return bool(inside.mean() >= _NEARLY_ALL)


def _fill_unit_range(values: np.ndarray) -> bool:
    """Returns whether the values reach 0 or 1 and stop there, as logits and harmonics would not."""
    if len(values) < _FEWEST_FOR_RANGES or len(np.unique(values)) < _FEWEST:
        return False
    low, high = np.quantile(values, [1 - _NEARLY_ALL, _NEARLY_ALL])
    return bool(high - low > 0.5 and (high > 0.9 or low < 0.02))


def _spread(means: np.ndarray) -> tuple[float, float]:
    """Returns the radii around the median that hold half of the points, and nearly all."""
    wide = means.astype(np.float64)
    distances = np.linalg.norm(wide - np.median(wide, axis=0), axis=1)
    radius, reach = np.quantile(distances, [0.5, 0.99]).tolist()
    return radius, reach


def _median(values: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, method="lower"))
