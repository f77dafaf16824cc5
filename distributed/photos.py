"""Rank 0's account of which rank holds which photo."""

from msgspec.structs import replace

from ..splat.backends.step import Target
from ..splat.backends.targets import shrunk
from ..splat.datasets.capture import View
from ..splat.datasets.store import memory_budget
from . import messages
from .crew import Crew
from .plan import local_workers

KEPT_SHARE = 0.5  # of the photos' budget, for all the ranks of a machine together

Size = tuple[int, int]


class PhotoDealer:
    """A rank keeps the first photos that fit its share, and is sent the rest for every step. Photos
    come in shuffled passes, so evicting the oldest would drop each before it was needed again."""

    def __init__(self, crew: Crew) -> None:
        neighbours = local_workers(crew.size)
        self._crew, self._room = crew, [memory_budget() * KEPT_SHARE / neighbours] * crew.size
        self._numbers: dict[View, int] = {}
        self._kept: list[dict[int, tuple[Size, int]]] = [{} for _ in range(crew.size)]  # and bytes

    def deal(self, target: Target, ranks: list[int]) -> int:
        """Sends it to those that lack it at that size. Returns the number that they know it by."""
        number = self._numbers.setdefault(target.view, len(self._numbers))
        size = target.camera.width, target.camera.height
        if lacking := [rank for rank in ranks if self._kept[rank].get(number, [None])[0] != size]:
            view = shrunk(target)
            mask = None if view.mask is None else view.mask.tobytes()
            height, width, channels = view.pixels.shape
            photo = messages.Photo(number, (height, width, channels), view.pixels.tobytes(), mask)
            cost = len(photo.pixels) + len(mask or b"")
            models = [rank for rank in lacking if self._admits(rank, number, size, cost)]
            self._crew.hand(photo, models)
            self._crew.hand(replace(photo, keep=False), sorted({*lacking} - {*models}))
        return number

    def _admits(self, rank: int, number: int, size: Size, cost: int) -> bool:
        self._room[rank] += self._kept[rank].pop(number, (size, 0))[1]
        if cost > self._room[rank]:
            return False
        self._room[rank] -= cost
        self._kept[rank][number] = size, cost
        return True
