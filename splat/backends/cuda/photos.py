"""The photos on the card: kept in 8 bits, and shrunk there for the resolution ramp."""

import weakref
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from ....raster.cuda.arguments import Array
from ....raster.cuda.device import Device
from ...datasets.capture import View
from ...datasets.memory import release_pages
from ..step import Target
from .kernel_table import SHRINK
from .structs import ShrinkJob

MEMORY_SHARE = 0.25  # of the card's. Photos past it are sent again for every step.

Pixels = TypeVar("Pixels", bound=Array, covariant=True)


class Photo(NamedTuple, Generic[Pixels]):
    pixels: Pixels  # [H, W, 3 or 4] uint8
    mask: Pixels | None  # [H, W, 1] uint8


_Kept = weakref.WeakKeyDictionary[View, Photo[Tensor]]


class _Room:
    """Counts the bytes left. A photo gives its share back when it is freed."""

    def __init__(self, size: float) -> None:
        self._left = size

    def admits(self, photo: Photo[Tensor]) -> bool:
        size = sum(part.nbytes for part in photo if part is not None)
        if size > self._left:
            return False
        self._left -= size
        weakref.finalize(photo.pixels, self._give_back, size)
        return True

    def _give_back(self, size: int) -> None:
        self._left += size


class DevicePhotos:
    """Keeps each photo whole and at the size last asked for, as far as there is room, and for as
    long as its View exists."""

    def __init__(self, card: Device) -> None:
        self._card = card
        self._room = _Room(card.memory_bytes * MEMORY_SHARE)
        self._whole: _Kept = weakref.WeakKeyDictionary()
        self._shrunk: _Kept = weakref.WeakKeyDictionary()

    def get(self, target: Target) -> Photo[Tensor]:
        view, size = target.view, (target.camera.height, target.camera.width)
        if shrunk := self._shrunk.get(view):
            if shrunk.pixels.shape[:2] == size:
                return shrunk
            del shrunk, self._shrunk[view]
        whole = self._whole.get(view) or self._keep(self._whole, view, self._upload(view))
        if whole.pixels.shape[:2] == size or target.strip:
            return whole
        pixels = self._shrink(whole.pixels, size, is_mask=False)
        mask = None if whole.mask is None else self._shrink(whole.mask, size, is_mask=True)
        return self._keep(self._shrunk, view, Photo(pixels, mask))

    def _keep(self, kept: _Kept, view: View, photo: Photo[Tensor]) -> Photo[Tensor]:
        if self._room.admits(photo):
            kept[view] = photo
        return photo

    def _upload(self, view: View) -> Photo[Tensor]:
        mask = None if view.mask is None else self._card.upload(view.mask[..., None])
        photo = Photo(self._card.upload(view.pixels), mask)
        release_pages(view.pixels)
        return photo

    def _shrink(self, old: Tensor, size: tuple[int, int], is_mask: bool) -> Tensor:
        (height, width), (old_height, old_width, channels) = size, old.shape
        new = self._card.empty(height, width, channels, dtype=torch.uint8)
        job = ShrinkJob(
            source=old,
            target=new,
            old_width=old_width,
            old_height=old_height,
            width=width,
            height=height,
            channels=channels,
            is_mask=is_mask,
        )
        with self._card.launching() as launch:
            launch(SHRINK, SHRINK.blocks_for(width * height), job)
        return new
