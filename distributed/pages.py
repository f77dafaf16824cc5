"""A rank's Gaussians, a cell to a page. Only so many are on the device at a time."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from ..raster.rows import BLOCK
from ..splat.backends.parameters import Columns, Parameters
from .routing import NOWHERE


@dataclass(eq=False)
class Page:
    count: int
    home: Parameters | Path  # where it is while it is not resident
    bounds: np.ndarray = field(default_factory=lambda: NOWHERE)
    changed: bool = False  # since it was paged in


class Pager:
    """Without a `limit`, all pages stay on the device. Otherwise they wait in files in `folder`,
    or without one in the host's memory."""

    def __init__(self, device: torch.device, limit: int | None, folder: Path | None) -> None:
        self._device, self._limit, self._folder = device, limit, folder
        self._resident: dict[Page, Parameters] = {}  # the least recently used first
        self._names, self._fields = itertools.count(), (0, 0)
        self.most_resident = self.paged_in = 0  # Gaussians

    def add(self, table: Parameters) -> Page:
        if self._limit is None:
            return Page(len(table), table.to(self._device))
        table = table.to(torch.device("cpu"))
        if self._folder is None or not len(table):
            return Page(len(table), table)
        path = self._folder / f"{next(self._names)}.page"
        self._fields = table.values.blocks.shape[1], table.state.blocks.shape[1]
        with path.open("wb") as file:  # in full now: a full disk would kill a later mapped write
            for columns in table.values, table.state:
                file.write(columns.blocks.contiguous().numpy().data)
        return Page(len(table), path)

    def resident(self, page: Page, change: bool = False) -> Parameters:
        """On the device, until the next call."""
        table = self._resident.pop(page, None)
        if table is None:
            while self._resident and self._count() + page.count > (self._limit or np.inf):
                self._evict(next(iter(self._resident)))
            table = self._at_home(page).to(self._device)
            self.paged_in += page.count if self._limit else 0
        self._resident[page] = table
        self.most_resident = max(self.most_resident, self._count())
        page.changed |= change
        return table

    def read(self, page: Page) -> Parameters:
        """Wherever it is. This takes no room on the device."""
        return self._resident.get(page) or self._at_home(page)

    def take(self, page: Page) -> Parameters:
        """The page is gone afterwards."""
        self._evict(page)
        table = self._at_home(page)
        if isinstance(page.home, Path):
            table = table.copy()
            page.home.unlink()
        page.home = Path()
        return table

    def _count(self) -> int:
        return sum(page.count for page in self._resident)

    def _evict(self, page: Page) -> None:
        table = self._resident.pop(page, None)
        if table is not None and page.changed and self._limit and self._device.type != "cpu":
            home = self._at_home(page)
            home.values.blocks.copy_(table.values.blocks)
            home.state.blocks.copy_(table.state.blocks)
        page.changed = False

    def _at_home(self, page: Page) -> Parameters:
        """A file is mapped, so a CPU works on it in place, and reads only the blocks in view."""
        if isinstance(page.home, Parameters):
            return page.home
        floats = torch.from_numpy(np.memmap(page.home, np.float32, "r+"))
        each = len(floats) // sum(self._fields)
        parts = floats.split([each * fields for fields in self._fields])
        blocks = (part.view(-1, n, BLOCK) for part, n in zip(parts, self._fields, strict=True))
        return Parameters(*(Columns(part, page.count) for part in blocks))
