"""Paging: a rank keeps its Gaussians in pages, and only some pages on its device."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from ..raster.rows import BLOCK
from ..splat.backends.parameters import Columns, Parameters

_FILE_NUMBERS = itertools.count()  # several scenes may page to one folder


@dataclass(eq=False)
class Page:
    count: int
    home: Parameters | Path  # where it is while it is not resident
    bounds: np.ndarray = field(default_factory=lambda: np.empty((0, 2, 3)))
    changed: bool = False  # since it was paged in


class Pager:
    """A least-recently-used cache of at most `limit` Gaussians on the device.

    The other pages wait in files in `folder`, or without one in the host's memory. Without a
    `limit`, all pages stay on the device.
    """

    def __init__(self, device: torch.device, limit: int | None, folder: Path | None) -> None:
        self._device, self._limit, self._folder = device, limit, folder
        self._resident: dict[Page, Parameters] = {}  # the least recently used first
        self._fields = 0, 0  # of the values and of the state
        self.most_resident = self.paged_in = 0  # Gaussians

    def add(self, parameters: Parameters) -> Page:
        if self._limit is None:
            return Page(len(parameters), parameters.to(self._device))
        parameters = parameters.to(torch.device("cpu"))
        if self._folder is None or not len(parameters):
            return Page(len(parameters), parameters)
        path = self._folder / f"{next(_FILE_NUMBERS)}.page"
        self._fields = parameters.values.blocks.shape[1], parameters.state.blocks.shape[1]
        with path.open("wb") as file:  # in full now: a full disk would kill a later mapped write
            for columns in parameters.values, parameters.state:
                file.write(columns.blocks.contiguous().numpy().data)
        return Page(len(parameters), path)

    def resident(self, page: Page, change: bool = False) -> Parameters:
        """Returns the page on the device until the next call. Set `change` to write to it."""
        parameters = self._resident.pop(page, None)
        if parameters is None:
            while self._resident and self._count() + page.count > (self._limit or np.inf):
                self._evict(next(iter(self._resident)))
            parameters = self._at_home(page).to(self._device)
            self.paged_in += page.count if self._limit else 0
        self._resident[page] = parameters
        self.most_resident = max(self.most_resident, self._count())
        page.changed |= change
        return parameters

    def read(self, page: Page) -> Parameters:
        """Returns the page from wherever it is, without taking room on the device."""
        return self._resident.get(page) or self._at_home(page)

    def take(self, page: Page) -> Parameters:
        """Removes the page, and returns its Gaussians."""
        self._evict(page)
        parameters = self._at_home(page)
        if isinstance(page.home, Path):
            parameters = parameters.copy()
            page.home.unlink()
        page.home = Path()
        return parameters

    def evict_all(self) -> None:
        for page in list(self._resident):
            self._evict(page)

    def discard(self, page: Page) -> None:
        self._resident.pop(page, None)
        if isinstance(page.home, Path) and page.home.is_file():
            page.home.unlink()
        page.home = Path()

    def _count(self) -> int:
        return sum(page.count for page in self._resident)

    def _evict(self, page: Page) -> None:
        parameters = self._resident.pop(page, None)
        if parameters is not None and page.changed and self._limit and self._device.type != "cpu":
            home = self._at_home(page)
            home.values.blocks.copy_(parameters.values.blocks)
            home.state.blocks.copy_(parameters.state.blocks)
        page.changed = False

    def _at_home(self, page: Page) -> Parameters:
        """Maps a page's file, so a CPU works on it in place and reads only the visible blocks."""
        if isinstance(page.home, Parameters):
            return page.home
        floats = torch.from_numpy(np.memmap(page.home, np.float32, "r+"))
        each = len(floats) // sum(self._fields)
        parts = floats.split([each * fields for fields in self._fields])
        blocks = (part.view(-1, n, BLOCK) for part, n in zip(parts, self._fields, strict=True))
        return Parameters(*(Columns(part, page.count) for part in blocks))
