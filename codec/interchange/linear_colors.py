"""Scenes whose colours are linear light. Ours, like most, are sRGB-encoded."""

from pathlib import Path

import numpy as np

from ...splat.srgb import to_srgb
from .quantised import from_colors, to_colors
from .splat_rows import note

_DARKEST = 1 / 255  # linear; the sRGB curve's slope is taken no nearer to black


def convert_to_srgb(sh: np.ndarray) -> None:
    """Exact for the base colour, and to first order for what depends on the view."""
    linear = to_colors(sh[:, 0])
    sh[:, 0] = from_colors(to_srgb(linear))
    sh[:, 1:] *= 1.055 / 2.4 * np.maximum(linear, _DARKEST)[:, None] ** (1 / 2.4 - 1)


def note_linear_colors(path: Path) -> None:
    note(path, "its linear colours became sRGB, so they blend slightly differently.")
