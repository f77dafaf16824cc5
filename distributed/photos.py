"""Getting the photos to the ranks: rank 0 sends each its strip, and each caches what fits."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from ..raster.exchange import Strip
from ..splat.backends.step import Target
from ..splat.backends.targets import shrunk
from ..splat.camera import Camera
from ..splat.datasets.capture import View
from ..splat.datasets.memory import memory_budget
from .messages import Photo
from .plan import KEPT_SHARE, local_workers

# A part of a photo: its width and height at the size being trained, and the rows that are scored.
Part = tuple[int, int, int, int]


def part_of(camera: Camera, strip: Strip) -> Part:
    return camera.width, camera.height, strip.top, strip.bottom


class PhotoSender:
    """Rank 0's record of which rank has which part of which photo.

    A rank keeps the first photos that fit its share of memory, and is sent the others for every
    step. Photos come in shuffled passes, so evicting the oldest would drop each before it was
    needed again.
    """

    def __init__(self, size: int, send: Callable[[Photo, list[int]], None]) -> None:
        neighbours = local_workers(size)
        self._send, self._room = send, [memory_budget() * KEPT_SHARE / neighbours] * size
        self._numbers: dict[View, int] = {}
        self._kept: list[dict[int, tuple[Part, int]]] = [{} for _ in range(size)]  # and its bytes

    def number(self, view: View) -> int:
        return self._numbers.setdefault(view, len(self._numbers))

    def send(self, target: Target, strips: Mapping[int, Strip]) -> None:
        """Sends each rank the rows of its strip, unless it has them."""
        number, view = self.number(target.view), None
        for rank, strip in strips.items():
            part = part_of(target.camera, strip)
            if not strip.height or self._kept[rank].get(number, [None])[0] == part:
                continue
            view, rows = view or shrunk(target), slice(strip.first, strip.end)
            pixels = view.pixels[rows].tobytes()
            mask = None if view.mask is None else view.mask[rows].tobytes()
            keep = self._admits(rank, number, part, len(pixels) + len(mask or b""))
            self._send(Photo(number, part, view.pixels.shape[2], pixels, mask, keep), [rank])

    def _admits(self, rank: int, number: int, part: Part, cost: int) -> bool:
        self._room[rank] += self._kept[rank].pop(number, (part, 0))[1]
        if cost > self._room[rank]:
            return False
        self._room[rank] -= cost
        self._kept[rank][number] = part, cost
        return True


class PhotoCache:
    """The strips that one rank holds, as views of no camera in particular. All of a batch's arrive
    before its first step, and it may need several parts of one photo."""

    def __init__(self) -> None:
        self._kept: dict[int, tuple[Part, View]] = {}  # by photo: the latest part
        self._for_batch: dict[tuple[int, Part], View] = {}

    def __len__(self) -> int:
        return len(self._kept) + len(self._for_batch)

    def add(self, photo: Photo) -> None:
        if replaced := self._kept.pop(photo.view, None):
            self._for_batch[photo.view, replaced[0]] = replaced[1]
        width, height, *_ = photo.part
        pixels = np.frombuffer(photo.pixels, np.uint8).reshape(-1, width, photo.channels)
        mask = np.frombuffer(photo.mask, np.uint8).reshape(-1, width) if photo.mask else None
        view = View("", Path(), Camera(np.eye(4), 1, 1, 0, 0, width, height), pixels, mask)
        if photo.keep:
            self._kept[photo.view] = photo.part, view
        else:
            self._for_batch[photo.view, photo.part] = view

    def get(self, photo: int, part: Part) -> View:
        kept = self._kept.get(photo)
        return kept[1] if kept and kept[0] == part else self._for_batch[photo, part]

    def end_batch(self) -> None:
        self._for_batch.clear()
