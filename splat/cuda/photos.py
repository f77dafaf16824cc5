"""The photos on the card: kept at full size, in 8 bits, and shrunk there for each step."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ...raster.cuda.device import Device, Kernel, Launch, Struct
from ...raster.cuda.source import source
from ..captures.capture import View
from ..captures.store import release_pages
from ..training.step import Target
from .families import SHRINKING

MEMORY_SHARE = 0.25  # of the card's. Photos past it are sent again for every step.

SHRINK = Kernel(source(Path(__file__).with_name("shrink.cu")), "shrink", 256, SHRINKING)


class Photo(NamedTuple):
    pixels: Tensor  # [H, W, 3 or 4] uint8
    mask: Tensor | None  # [H, W, 1] uint8


class DevicePhotos:
    def __init__(self, card: Device) -> None:
        self._card = card
        self._room = card.memory_bytes * MEMORY_SHARE
        self._kept: dict[View, Photo] = {}

    def get(self, launch: Launch, target: Target) -> Photo:
        photo = self._kept.get(target.view) or self._upload(target.view)
        size = target.camera.height, target.camera.width
        if photo.pixels.shape[:2] == size:
            return photo
        mask = None if photo.mask is None else self._shrink(launch, photo.mask, size, is_mask=True)
        return Photo(self._shrink(launch, photo.pixels, size, is_mask=False), mask)

    def _upload(self, view: View) -> Photo:
        mask = None if view.mask is None else self._card.upload(view.mask[..., None])
        photo = Photo(self._card.upload(view.pixels), mask)
        release_pages(view.pixels)
        size = view.pixels.nbytes + (0 if view.mask is None else view.mask.nbytes)
        if size <= self._room:
            self._room -= size
            self._kept[view] = photo
        return photo

    def _shrink(self, launch: Launch, old: Tensor, size: tuple[int, int], is_mask: bool) -> Tensor:
        (height, width), (old_height, old_width, channels) = size, old.shape
        new = self._card.empty(height, width, channels, dtype=torch.uint8)
        job = Struct(old, new, old_width, old_height, width, height, channels, is_mask)
        launch(SHRINK, SHRINK.blocks_for(width * height), job)
        return new
