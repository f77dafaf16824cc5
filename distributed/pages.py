"""Paging: a rank keeps its Gaussians in pages, and only some of those on its device."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..raster.cuda.device import Device
from ..raster.rows import BLOCK, round_up
from ..splat.backends.backend import Backend
from ..splat.backends.cuda.operations import CudaOperations
from ..splat.backends.parameters import STATE_FIELDS, Columns, Parameters
from .page_stores import Buffer, FileStore, MemoryStore, Store

# This many pages fit the limit. Smaller pages follow a view more closely, but each costs two kernel
# calls in every step. So a small limit has fewer slots, down to what prefetching needs.
SLOTS, FEWEST_SLOTS = 16, 6
SMALL_PAGE_BYTES = 1 << 21  # a smaller one takes longer to handle than to copy
MAX_PAGE_BYTES = 1 << 26  # a larger one is copied no faster
PREFETCH = 3  # pages: one is used, one arrives and one leaves, with one to spare


@dataclass(eq=False)
class Page:
    count: int
    fields: int  # of the values
    home: Any  # the pager's record of where it is

    def span(self, with_state: bool) -> slice:
        """Returns where its values lie in a slot or a home, with or without the state."""
        return slice(0, round_up(self.count) * (self.fields + STATE_FIELDS * with_state))

    def parameters_in(self, floats: Tensor) -> Parameters:
        values, state = floats[self.span(True)].tensor_split([self.span(False).stop])
        halves = values.view(-1, self.fields, BLOCK), state.view(-1, STATE_FIELDS, BLOCK)
        return Parameters(*(Columns(half, self.count) for half in halves))


class Schedule:
    """The order in which pages will be asked for, each with whether it will be changed: a step's
    pages to project them, the same in reverse to update them, and then those of later views."""

    def __init__(self, pages: Sequence[Page], later: Sequence[Page] = ()) -> None:
        self.requests = [(page, False) for page in pages]
        self.requests += [(page, True) for page in reversed(pages)]
        self.requests += [(page, False) for page in later]
        self._times: dict[Page, list[int]] = {}
        for time, (page, _) in enumerate(self.requests):
            self._times.setdefault(page, []).append(time)

    def next_use(self, page: Page, now: int) -> float:
        times = self._times.get(page, [])
        return times[place] if (place := bisect_right(times, now)) < len(times) else math.inf


class Pager:
    """Keeps all pages on the device."""

    def __init__(self, backend: Backend) -> None:
        self.device = self.read_device = backend.device  # of `resident`, and of `read`
        self.card: Device | None = backend.card if isinstance(backend, CudaOperations) else None
        self.most_resident = self.paged_in = self.paged_out = 0  # Gaussians

    def page_size(self, row_floats: int) -> int | None:
        """Returns the most Gaussians of that many floats that a page may have, to be `resident`."""
        return None

    def add(self, parameters: Parameters, loadable: bool = False) -> Page:
        """Returns a new page of at least one Gaussian. Only a `loadable` one can be `resident`."""
        return Page(len(parameters), parameters.values.blocks.shape[1], parameters.to(self.device))

    def read(self, page: Page) -> Parameters:
        """Returns a page without taking room on the device. Do not write to it."""
        return page.home

    def resident(self, schedule: Schedule, now: int) -> Parameters:
        """Serves the request at that place in the schedule. The result is valid until the next
        call, and has the page's state only if it is to be changed."""
        page, _ = schedule.requests[now]
        self.most_resident = max(self.most_resident, page.count)
        return page.home

    def discard(self, page: Page) -> None:
        page.home = None

    def evict_all(self) -> None:
        """Frees what memory of the device it can."""


@dataclass(eq=False)
class _Resident:
    slot: Buffer
    parameters: Parameters  # in the slot
    loaded: int = 0  # floats
    changed: bool = False


class LimitedPager(Pager):
    """Keeps at most `limit` Gaussians on the device, in slots of one size."""

    def __init__(self, backend: Backend, limit: int, folder: Path | None) -> None:
        """The pages' homes are files in `folder`. A card may do without, and use the host."""
        super().__init__(backend)
        if folder:
            self._store: Store[Any] = FileStore(folder, self.card)
        else:
            assert self.card, "a CPU gains nothing by paging to its own memory"
            self._store = MemoryStore(self.card)
        self._limit, self.read_device = limit, torch.device("cpu")
        self._resident: dict[Page, _Resident] = {}  # the least recently used first
        self._hinted: set[tuple[Page, bool]] = set()

    def page_size(self, row_floats: int) -> int:
        room = 4 * row_floats * self._limit
        most = min(max(room // SLOTS, SMALL_PAGE_BYTES), room // FEWEST_SLOTS, MAX_PAGE_BYTES)
        return max(1, self._store.fitting(most) // (4 * row_floats * BLOCK)) * BLOCK

    def add(self, parameters: Parameters, loadable: bool = False) -> Page:
        parts = parameters.values.blocks.cpu(), parameters.state.blocks.cpu()
        return Page(len(parameters), parts[0].shape[1], self._store.create(parts, loadable))

    def read(self, page: Page) -> Parameters:
        if page in self._resident:
            self._write_back(page)
        return page.parameters_in(self._store.read(page.home))

    def resident(self, schedule: Schedule, now: int) -> Parameters:
        page, change = schedule.requests[now]
        resident = self._load(page, change, schedule, now, [])
        self._resident[page] = self._resident.pop(page)
        resident.changed |= change
        if self.card and resident.slot.copied:
            self.card.hold_until(resident.slot.copied)
        self._prefetch(schedule, now)
        return resident.parameters

    def discard(self, page: Page) -> None:
        self._resident.pop(page, None)
        if page.home is not None:
            self._store.delete(page.home)
        page.home = None

    def evict_all(self) -> None:
        for page in list(self._resident):
            self._write_back(page)
            if copied := self._resident.pop(page).slot.copied:
                copied.wait()

    def _prefetch(self, schedule: Schedule, now: int) -> None:
        current, *upcoming = schedule.requests[now : now + 1 + PREFETCH]
        if self._store.copies_in_background:
            spared = [page for page, _ in (current, *upcoming)]
            for page, change in upcoming:
                self._load(page, change, schedule, now, spared)
            return
        for page, change in upcoming:
            if (page, change) not in self._hinted and (missing := self._missing(page, change)):
                self._store.read_ahead(page.home, missing)
        self._hinted = set(upcoming)

    def _missing(self, page: Page, with_state: bool) -> slice | None:
        loaded = self._resident[page].loaded if page in self._resident else 0
        needed = page.span(with_state).stop
        return slice(loaded, needed) if loaded < needed else None

    def _load(
        self, page: Page, with_state: bool, schedule: Schedule, now: int, spared: list[Page]
    ) -> _Resident:
        if page not in self._resident:
            self._resident[page] = self._make_room(page, schedule, now, spared)
            self.most_resident = max(self.most_resident, sum(p.count for p in self._resident))
            self.paged_in += page.count
        resident = self._resident[page]
        if missing := self._missing(page, with_state):
            self._store.load(page.home, resident.slot, missing)
            resident.loaded = missing.stop
        return resident

    def _make_room(self, page: Page, schedule: Schedule, now: int, spared: list[Page]) -> _Resident:
        """Evicts a page with no use in sight if there is one, and otherwise the one that is needed
        last. Among those it prefers the unchanged: the changed ones then stay from step to step
        without being written, and the rest of a large view streams through a few slots."""
        row_floats = page.fields + STATE_FIELDS
        size = self.page_size(row_floats)
        if len(self._resident) < self._limit // size:
            floats = torch.empty(size * row_floats, dtype=torch.float32, device=self.device)
            return _Resident(Buffer(floats), page.parameters_in(floats))

        def cheapness(other: Page) -> tuple[bool, bool, float]:
            time = schedule.next_use(other, now)
            return time == math.inf, not self._resident[other].changed, time

        victim = max((other for other in self._resident if other not in spared), key=cheapness)
        self._write_back(victim)
        old = self._resident.pop(victim)
        if victim.count == page.count:  # making the views again would take as long as a small load
            return _Resident(old.slot, old.parameters)
        return _Resident(old.slot, page.parameters_in(old.slot.floats))

    def _write_back(self, page: Page) -> None:
        resident = self._resident[page]
        if resident.changed:
            self._store.save(page.home, resident.slot, page.span(True))
            resident.changed = False
            self.paged_out += page.count


def make_pager(backend: Backend, limit: int | None, folder: Path | None) -> Pager:
    return LimitedPager(backend, limit, folder) if limit else Pager(backend)
