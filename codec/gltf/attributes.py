"""The Gaussians of one primitive, under the extension's names or those of its drafts."""

import numpy as np

from ..interchange.quantised import from_colors
from ..interchange.splat_rows import SplatRows, log_scales_of, logit, note
from ..refusals import damaged
from .container import Glb
from .document import EXTENSION, Primitive

_PREFIXES = f"{EXTENSION}:", "_"
_STRAYS = 0.01  # of the opacities may lie outside 0..1 as bad Gaussians


def attribute_name(primitive: Primitive, suffix: str) -> str | None:
    names = (prefix + suffix for prefix in _PREFIXES)
    return next((name for name in names if name in primitive.attributes), None)


def sh_degree(primitive: Primitive) -> int:
    return max((n for n in range(5) if attribute_name(primitive, _sh(n, 0))), default=0)


def primitive_rows(glb: Glb, primitive: Primitive) -> SplatRows:
    def stored(name: str, *widths: int) -> np.ndarray:
        if name not in primitive.attributes:
            raise damaged(glb.path, f"lacks the attribute {name}.")
        values = glb.values(primitive.attributes[name])
        if values.shape[1] not in widths:
            raise damaged(glb.path, f"gives {name} {values.shape[1]} components, not {widths[0]}.")
        return values

    def attribute(suffix: str, width: int) -> np.ndarray:
        return stored(attribute_name(primitive, suffix) or f"{EXTENSION}:{suffix}", width)

    def falls_back_on_color(suffix: str) -> bool:
        return not attribute_name(primitive, suffix) and "COLOR_0" in primitive.attributes

    means = stored("POSITION", 3).astype(np.float32, copy=False)
    quats = np.roll(attribute("ROTATION", 4).astype(np.float32, copy=False), 1, axis=1)
    log_scales = log_scales_of(glb.path, attribute("SCALE", 3))
    opacities = stored("COLOR_0", 4) if falls_back_on_color("OPACITY") else attribute("OPACITY", 1)
    degree = sh_degree(primitive)
    sh = np.empty((len(means), (degree + 1) ** 2, 3), np.float32)
    if falls_back_on_color(_sh(0, 0)):
        sh[:, 0] = from_colors(_fractions(stored("COLOR_0", 3, 4)[:, :3]))
    else:
        sh[:, 0] = attribute(_sh(0, 0), 3)
    for n in range(1, degree + 1):
        for index in range(2 * n + 1):
            sh[:, n * n + index] = attribute(_sh(n, index), 3)
    rows = SplatRows(means, quats, log_scales, _logits(glb, _fractions(opacities[:, -1])), sh)
    if primitive.indices is None:
        return rows
    chosen = glb.values(primitive.indices)[:, 0]
    if chosen.dtype.kind != "u" or (chosen >= len(rows)).any():
        raise damaged(glb.path, "has indices that do not point at its Gaussians.")
    return rows[chosen]


def _sh(degree: int, index: int) -> str:
    return f"SH_DEGREE_{degree}_COEF_{index}"


def _fractions(values: np.ndarray) -> np.ndarray:
    """For what only makes sense normalised, even if its accessor does not say so."""
    if values.dtype.kind == "f":
        return values
    return values.astype(np.float32) / np.float32(np.iinfo(values.dtype).max)


def _logits(glb: Glb, opacities: np.ndarray) -> np.ndarray:
    if (opacities < 0).sum() <= max(1, _STRAYS * len(opacities)):
        return logit(opacities)
    note(glb.path, "its opacities are often negative, so they were read as logits.")
    return opacities
