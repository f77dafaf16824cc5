"""The photos on the card: kept in 8 bits, and shrunk there for the resolution ramp."""

from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from ....raster.cuda.arguments import Array
from ....raster.cuda.device import Device, Kernel
from ....raster.cuda.source import source
from ...datasets.capture import View
from ...datasets.memory import release_pages
from ..step import Target
from .families import SHRINKING
from .structs import ShrinkJob

MEMORY_SHARE = 0.25  # of the card's. Photos past it are sent again for every step.

SHRINK = Kernel(source(Path(__file__).with_name("shrink.cu")), "shrink", 256, SHRINKING)

Pixels = TypeVar("Pixels", bound=Array, covariant=True)


class Photo(NamedTuple, Generic[Pixels]):
    pixels: Pixels  # [H, W, 3 or 4] uint8
    mask: Pixels | None  # [H, W, 1] uint8


class DevicePhotos:
    """Keeps each photo whole and at the size last asked for, as far as there is room."""

    def __init__(self, card: Device) -> None:
        self._card = card
        self._room = card.memory_bytes * MEMORY_SHARE
        self._whole: dict[View, Photo[Tensor]] = {}
        self._shrunk: dict[View, Photo[Tensor]] = {}

    def get(self, target: Target) -> Photo[Tensor]:
        view, size = target.view, (target.camera.height, target.camera.width)
        if shrunk := self._shrunk.get(view):
            if shrunk.pixels.shape[:2] == size:
                return shrunk
            self._room += _bytes_of(self._shrunk.pop(view))
        whole = self._whole.get(view) or self._keep(self._whole, view, self._upload(view))
        if whole.pixels.shape[:2] == size:
            return whole
        pixels = self._shrink(whole.pixels, size, is_mask=False)
        mask = None if whole.mask is None else self._shrink(whole.mask, size, is_mask=True)
        return self._keep(self._shrunk, view, Photo(pixels, mask))

    def _keep(
        self, kept: dict[View, Photo[Tensor]], view: View, photo: Photo[Tensor]
    ) -> Photo[Tensor]:
        if _bytes_of(photo) <= self._room:
            self._room -= _bytes_of(photo)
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


def _bytes_of(photo: Photo[Tensor]) -> int:
    return sum(part.nbytes for part in photo if part is not None)
