"""Leaving Gaussians out of small frames, whose time would otherwise not fall with their size.

The rasterizer widens every Gaussian to about a pixel, so in a small frame the tiny ones cover far
more than they should. Keeping each with a chance that undoes this is quicker, and also closer to
the full picture. A Gaussian's luck never changes, so nothing flickers.
"""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ...raster.records import Options
from ...splat.camera import Camera
from ...splat.rendering.renderer import Renderer
from ...splat.scene import Scene

FEWEST_GAUSSIANS = 100_000  # below this, choosing costs about what it saves
GENEROSITY = 2.0  # times the fair chance, as a margin against holes in thin surfaces


class _Ranges:
    def __init__(self, scene: Scene) -> None:
        means, scales = scene.means, scene.scales
        self._centre = means[:: len(means) // 1000 + 1].nanmedian(0).values  # keeps the precision
        self._means = (means - self._centre).T.contiguous()
        self._squares = self._means.square().sum(0)
        areas = (scales * scales.roll(1, 1)).amax(1)  # seen from the broad side
        random = torch.Generator().manual_seed(0)
        luck = torch.rand(len(means), generator=random, dtype=torch.float32, device="cpu").to(means)
        # Kept while luck < GENEROSITY * a / (a + eps2d), where a = area * (focal / distance)^2.
        self._squared_ranges = areas * (GENEROSITY - luck) / (Options.eps2d * luck)

    def within(self, camera: Camera) -> Tensor:
        eye = self._centre.new_tensor(camera.position) - self._centre
        beyond = torch.add(self._squares, self._squared_ranges, alpha=-camera.fx * camera.fy)
        for axis, coordinate in zip(self._means, eye.tolist(), strict=True):
            beyond.add_(axis, alpha=-2 * coordinate)
        return beyond < -eye.square().sum()


_ranges: WeakKeyDictionary[Renderer, _Ranges] = WeakKeyDictionary()


def worth_drawing(renderer: Renderer, camera: Camera) -> Tensor | None:
    """[N], or None for all."""
    scene = renderer.scene
    if not renderer.local:
        return None
    if len(scene) < FEWEST_GAUSSIANS or scene.antialiased:  # which fades the tiny ones itself
        return None
    if renderer not in _ranges:
        _ranges[renderer] = _Ranges(scene)
    return _ranges[renderer].within(camera)
