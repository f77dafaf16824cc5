"""Getting the photos to the ranks: rank 0 sends them, and each rank caches what fits."""

from collections.abc import Callable

from msgspec.structs import replace

from ..splat.backends.step import Target
from ..splat.backends.targets import shrunk
from ..splat.datasets.capture import View
from ..splat.datasets.memory import memory_budget
from .messages import Photo
from .plan import KEPT_SHARE, local_workers

Size = tuple[int, int]


class PhotoSender:
    """Rank 0's record of which rank has which photo.

    A rank keeps the first photos that fit its share of memory, and is sent the others for every
    step. Photos come in shuffled passes, so evicting the oldest would drop each before it was
    needed again.
    """

    def __init__(self, size: int, send: Callable[[Photo, list[int]], None]) -> None:
        neighbours = local_workers(size)
        self._send, self._room = send, [memory_budget() * KEPT_SHARE / neighbours] * size
        self._numbers: dict[View, int] = {}
        self._kept: list[dict[int, tuple[Size, int]]] = [{} for _ in range(size)]  # and its bytes

    def send(self, target: Target, ranks: list[int]) -> int:
        """Sends the photo to the ranks that lack it at that size, and returns its number."""
        number = self._numbers.setdefault(target.view, len(self._numbers))
        size = target.camera.width, target.camera.height
        if lacking := [rank for rank in ranks if self._kept[rank].get(number, [None])[0] != size]:
            view = shrunk(target)
            mask = None if view.mask is None else view.mask.tobytes()
            height, width, channels = view.pixels.shape
            photo = Photo(number, (height, width, channels), view.pixels.tobytes(), mask)
            cost = len(photo.pixels) + len(mask or b"")
            keeping = [rank for rank in lacking if self._admits(rank, number, size, cost)]
            self._send(photo, keeping)
            self._send(replace(photo, keep=False), sorted({*lacking} - {*keeping}))
        return number

    def _admits(self, rank: int, number: int, size: Size, cost: int) -> bool:
        self._room[rank] += self._kept[rank].pop(number, (size, 0))[1]
        if cost > self._room[rank]:
            return False
        self._room[rank] -= cost
        self._kept[rank][number] = size, cost
        return True


class PhotoCache:
    """The photos that one rank holds. All of a batch's photos arrive before its first step, and it
    may need one of them at several sizes."""

    def __init__(self) -> None:
        self._kept: dict[int, Photo] = {}  # by view, at the latest size
        self._for_batch: dict[tuple[int, tuple[int, int]], Photo] = {}  # by view and size

    def __len__(self) -> int:
        return len(self._kept) + len(self._for_batch)

    def add(self, photo: Photo) -> None:
        if replaced := self._kept.pop(photo.view, None):
            self._for_batch[replaced.view, replaced.size] = replaced
        if photo.keep:
            self._kept[photo.view] = photo
        else:
            self._for_batch[photo.view, photo.size] = photo

    def get(self, view: int, size: tuple[int, int]) -> Photo:
        kept = self._kept.get(view)
        return kept if kept and kept.size == size else self._for_batch[view, size]

    def end_batch(self) -> None:
        self._for_batch.clear()
