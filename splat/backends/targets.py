"""The photos at each size of the resolution ramp."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

from ..camera import downscaled_size
from ..datasets.capture import View
from ..datasets.images.views import resize_area, resize_mask
from ..datasets.memory import memory_budget, release_pages
from .step import Target

CACHE_SHARE = 0.5  # of the photos' budget: if they fit that, so does the ramp's largest level


def target_of(view: View, shrink: float = 1) -> Target:
    size = downscaled_size(view.camera.width, view.camera.height, max(shrink, 1))
    return Target(view, view.camera.resized(max(size[0], 1), max(size[1], 1)))


def shrunk(target: Target) -> View:
    """Returns the view with its photo and mask at the target's size."""
    view, size = target.view, (target.camera.width, target.camera.height)
    release_pages(view.pixels)  # unmaps the photos that were read before this one
    mask = view.mask
    if mask is not None and mask.shape != size[::-1]:
        mask = resize_mask(mask, *size)
    return replace(view, camera=target.camera, pixels=resize_area(view.pixels, *size), mask=mask)


class ShrunkViews:
    """Keeps each view at the size that it was last asked for, as far as memory allows."""

    def __init__(self) -> None:
        self._views: dict[View, View] = {}
        self._room = memory_budget() * CACHE_SHARE

    def get(self, target: Target) -> View:
        """Returns the view with the target's camera, which may have moved since it was kept."""
        if strip := target.strip:
            pixels, mask = target.view.pixels[: strip.height], target.view.mask
            mask = None if mask is None else mask[: strip.height]
            return replace(target.view, pixels=pixels, mask=mask)
        view = self._views.get(target.view)
        if view and view.pixels.shape[:2] == (target.camera.height, target.camera.width):
            return view if view.camera is target.camera else replace(view, camera=target.camera)
        if view:
            self._room += _size(self._views.pop(target.view))
        view = shrunk(target)
        if view.pixels.shape != target.view.pixels.shape and _size(view) <= self._room:
            self._room -= _size(view)
            self._views[target.view] = view
        return view

    def deferred(self, target: Target) -> View:
        """Like `get`, but the photo is shrunk only if it is read. Many losses never read it, and
        shrinking it on the host takes longer than a GPU's step."""
        view = object.__new__(_DeferredView)
        known = {name: v for name, v in vars(target.view).items() if name not in ("pixels", "mask")}
        vars(view).update(known, camera=target.camera, load=cache(partial(self.get, target)))
        return view


class _DeferredView(View):
    load: Callable[[], View]
    pixels: Any = cached_property(lambda self: self.load().pixels)
    mask: Any = cached_property(lambda self: self.load().mask)


def _size(view: View) -> int:
    return view.pixels.nbytes + (0 if view.mask is None else view.mask.nbytes)
