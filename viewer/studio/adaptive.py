"""Keeping frames quick while the camera moves, with fewer pixels and fewer Gaussians."""

import math
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ...raster.records import Options
from ...splat.camera import Camera
from ...splat.rendering.renderer import Renderer
from ...splat.scene import Scene

FIRST_PIXELS, FEWEST_PIXELS = 640 * 360, 320 * 180
# Part of a frame's time depends only on the number of Gaussians. Where that part alone is over the
# target, the pixels still get this share of it on top.
LEAST_PIXEL_SHARE = 0.1
SMOOTHING = 0.4  # how far one frame moves the next one's size towards what it suggests
SLOW_DELIVERY = 0.15  # seconds beyond the quickest so far: the link is full

FEWEST_GAUSSIANS = 100_000  # below this, choosing costs about what it saves
GENEROSITY = 2.0  # times the fair chance, as a margin against holes in thin surfaces


class AdaptiveResolution:
    """Chooses the size of moving frames. It models a frame's time as a fixed part plus a part for
    each pixel."""

    def __init__(self) -> None:
        self._drawable = self._deliverable = float(FIRST_PIXELS)
        self._largest = 0, 0.0  # the pixels and seconds of the latest full frame
        self._latency = math.inf

    def size(self, width: int, height: int) -> tuple[int, int]:
        scale = min(1, math.sqrt(min(self._drawable, self._deliverable) / (width * height)))
        return max(1, round(width * scale)), max(1, round(height * scale))

    def drew_full(self, pixels: int, seconds: float) -> None:
        self._largest = pixels, seconds

    def drew_moving(self, pixels: int, seconds: float, target_seconds: float) -> None:
        full_pixels, full_seconds = self._largest
        if pixels > full_pixels / 2:  # too alike to tell the two parts apart
            per_pixel = seconds / pixels
        else:
            slope = (full_seconds - seconds) / (full_pixels - pixels)
            per_pixel = min(max(slope, 0.1 * seconds / full_pixels), seconds / pixels)
        fixed = seconds - per_pixel * pixels
        affordable = max(target_seconds - fixed, LEAST_PIXEL_SHARE * fixed) / max(per_pixel, 1e-15)
        change = min(affordable / pixels, 4) ** SMOOTHING
        self._drawable = max(pixels * change, FEWEST_PIXELS)

    def delivered(self, seconds: float) -> None:
        """Records the time from sending a moving frame to the page's acknowledgement."""
        self._latency = min(self._latency, seconds)
        if seconds > self._latency + SLOW_DELIVERY:
            self._deliverable = max(0.7 * min(self._deliverable, self._drawable), FEWEST_PIXELS)
        else:
            self._deliverable = min(1.2 * self._deliverable, 4 * self._drawable)


class _Ranges:
    """The distance up to which each Gaussian is drawn in a small frame.

    The rasterizer widens every Gaussian to about a pixel, so in a small frame the tiny ones cover
    far more than they should. Keeping each with a chance that undoes this is quicker, and closer to
    the full picture. A Gaussian's random threshold never changes, so nothing flickers.
    """

    def __init__(self, scene: Scene) -> None:
        means, scales = scene.means, scene.scales
        self._centre = means[:: len(means) // 1000 + 1].nanmedian(0).values  # keeps the precision
        self._means = (means - self._centre).T.contiguous()
        self._squares = self._means.square().sum(0)
        areas = (scales * scales.roll(1, 1)).amax(1)  # seen from the broad side
        random = torch.Generator().manual_seed(0)
        threshold = torch.rand(len(means), generator=random, dtype=torch.float32, device="cpu").to(
            means
        )
        # Kept while threshold < GENEROSITY * a / (a + eps2d), for a = area * (focal / distance)^2.
        self._squared_ranges = areas * (GENEROSITY - threshold) / (Options.eps2d * threshold)

    def within(self, camera: Camera) -> Tensor:
        eye = self._centre.new_tensor(camera.position) - self._centre
        beyond = torch.add(self._squares, self._squared_ranges, alpha=-camera.fx * camera.fy)
        for axis, coordinate in zip(self._means, eye.tolist(), strict=True):
            beyond.add_(axis, alpha=-2 * coordinate)
        return beyond < -eye.square().sum()


_ranges: WeakKeyDictionary[Renderer, _Ranges] = WeakKeyDictionary()


def worth_drawing(renderer: Renderer, camera: Camera) -> Tensor | None:
    """Returns a mask [N] of the Gaussians to draw, or None for all."""
    scene = renderer.scene
    if not renderer.local:
        return None
    if len(scene) < FEWEST_GAUSSIANS or scene.antialiased:  # which fades the tiny ones itself
        return None
    if renderer not in _ranges:
        _ranges[renderer] = _Ranges(scene)
    return _ranges[renderer].within(camera)
