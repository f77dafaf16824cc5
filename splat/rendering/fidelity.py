"""How closely one scene draws like another."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from ..camera import Camera
from .evaluation import decibels
from .framing import Framing, orbit
from .renderer import Renderer

VIEWS = 8
MOST_PIXELS = 960 * 540
# Of a picture. Where a scene covers less, the empty pixels would add over 10 dB to its score.
LEAST_COVER = 0.1
_COVER_PIXELS = 160 * 90


def judging_views(cameras: Sequence[Camera], framing: Framing) -> list[Camera]:
    """A few of the cameras, or else an orbit, small enough to draw quickly."""
    chosen = np.unique(np.linspace(0, len(cameras) - 1, VIEWS).round().astype(int))
    views = [cameras[index] for index in chosen] if cameras else orbit(framing, VIEWS)
    return [view.within(MOST_PIXELS) for view in views]


def fills(renderer: Renderer, views: Sequence[Camera]) -> bool:
    """Whether the scene is large enough in the views to be judged by them. A crop may not be."""
    covers = (renderer.draw(view.within(_COVER_PIXELS)).alpha.mean().item() for view in views)
    return fmean(covers) >= LEAST_COVER


def fidelity(source: Renderer, other: Renderer, views: Sequence[Camera]) -> float:
    """PSNR over all the views, with both scenes on the source's background."""
    errors, background = [], source.scene.background
    for view in views:
        wanted, found = (
            p.draw(view, background=background).color.clamp(0, 1) for p in (source, other)
        )
        errors.append((wanted - found).square().mean().item())
    return decibels(fmean(errors))
