"""One rank's part of a scene: the Gaussians whose centres are in its cell, in pages.

Methods that are called collective must be called by every rank at the same point.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from ..raster.rows import BLOCK
from ..splat.backends.parameters import GEOMETRY, MEAN, Parameters
from ..splat.camera import Camera
from ..splat.morton import morton_order
from ..splat.scene import PIECE
from ..splat.train.densify.edit import Edit, apply_edit, read_column, width_of
from .bounds import Bounds, may_show
from .comm import Communicator, int_tensor
from .pages import Page, Pager, Schedule
from .partition import Partition
from .repaging import by_page, column, gathered, repaged

BOXES = 64  # that bound a rank's Gaussians
BOXES_PER_PAGE = 8
# Updates between two measurements of a page's bounds. A box is as wide as its outermost Gaussian
# needs, with half as much again to spare, and that covers the drift. A rank's one page is measured
# less often, since its bounds decide only which ranks share a view.
PAGE_PERIOD, RANK_PERIOD = 8, 48
STRAYS = (
    0.01  # of a rank's Gaussians: those that may stay outside its cell, to save sorting it again
)
LOOKAHEAD = 3  # views. Keeping pages for later ones would leave too few slots for this one.


@dataclass(frozen=True)
class ViewPage:
    """A page that may show in one view. Calling it is what `train_step.Page` describes."""

    count: int
    _fetch: Callable[[bool], Parameters]

    def __call__(self, change: bool) -> Parameters:
        return self._fetch(change)


class Shard:
    def __init__(self, comm: Communicator, pager: Pager, sh_degree: int) -> None:
        self._comm, self.pager = comm, pager
        self._nothing = Parameters.empty(sh_degree)
        self.row_floats = self._nothing.rows().shape[1]
        self._page_size = pager.page_size(self.row_floats)
        self._copy = pager.card.copier() if pager.card else None
        self._bounds: dict[Page, Bounds] = {}
        self._expected: deque[tuple[Camera, list[Page]]] = deque()
        self.pages: list[Page] = []
        self.partition: Partition | None = None
        self._is_sorted = True
        self._received: list[Tensor] = []  # rows that do not yet fill a page

    def __len__(self) -> int:
        return sum(page.count for page in self.pages) + sum(map(len, self._received))

    def receive(self, rows: Tensor) -> None:
        """Adds Gaussians from anywhere in space. Rebalance before the next view."""
        self._received.append(rows)
        if sum(map(len, self._received)) >= (self._page_size or 0):
            self._store_received()
        else:
            self._received[-1] = rows.clone()  # the caller may reuse its memory

    def rows(self, page: int, start: int, stop: int, stride: int) -> Tensor:
        """Returns some of a page's Gaussians, on the host."""
        parameters = self.pager.read(self.pages[page])
        device = parameters.values.blocks.device
        places = torch.arange(start, stop, stride, dtype=torch.int64, device=device)
        return parameters.select(places).rows().cpu()

    def sample(self, count: int) -> Tensor:
        """Returns the GEOMETRY [S, 11] of about `count` evenly spread Gaussians, on the host."""
        self._store_received()
        places = np.linspace(0, len(self), min(count, len(self)), endpoint=False).astype(np.int64)
        parts = [self._nothing.values[GEOMETRY]]
        for page, _, own in by_page(self.pages, torch.from_numpy(places)):
            blocks = self.pager.read(page).values.blocks
            own = own.to(blocks.device)
            parts.append(blocks[own // BLOCK, GEOMETRY, own % BLOCK].cpu())
        return torch.cat(parts)

    def expect(self, cameras: Sequence[Camera]) -> None:
        """Hints that `pages_for` will be called with these next, in this order."""
        if self._page_size:
            self._expected = deque((camera, self._shown(camera)) for camera in cameras)

    def pages_for(self, camera: Camera) -> list[ViewPage]:
        """Returns the pages that may show, in the order in which to project them."""
        while self._expected and self._expected[0][0] is not camera:
            self._expected.popleft()
        pages = self._expected.popleft()[1] if self._expected else self._shown(camera)
        schedule = Schedule(pages, [p for _, own in islice(self._expected, LOOKAHEAD) for p in own])

        def fetch(index: int, change: bool) -> Parameters:
            now = 2 * len(pages) - 1 - index if change else index
            parameters = self.pager.resident(schedule, now)
            if change:
                bounds = self._bounds[pages[index]]
                bounds.before_update(parameters.values, self.pager.card, self._copy)
            return parameters

        return [ViewPage(page.count, partial(fetch, index)) for index, page in enumerate(pages)]

    def bounds(self) -> np.ndarray:
        """Returns at most BOXES boxes [B, 2, 3] around everywhere that the Gaussians can show."""
        boxes = self._boxes().reshape(-1, 2, 3)
        if len(boxes) <= BOXES:
            return boxes
        starts = np.arange(BOXES) * len(boxes) // BOXES
        corners = np.minimum.reduceat(boxes[:, 0], starts), np.maximum.reduceat(boxes[:, 1], starts)
        return np.stack(corners, 1)

    def measure(self) -> None:
        """Makes the bounds exact. In training they lag by a few updates."""
        for page, bounds in self._bounds.items():
            if not bounds.is_exact:
                bounds.measure(self.pager.resident(Schedule([page]), 0).values)

    def gather_column(self, name: str) -> Tensor:
        """Returns on rank 0 that column of all Gaussians, by rank and then by page. Collective."""
        self._store_received()
        none = read_column(self._nothing, name)
        own = torch.cat([none, *(read_column(self.pager.read(p), name).cpu() for p in self.pages)])
        return self._comm.gather("growth", own)

    def edit(self, fields: list[str], rows_by_rank: Sequence[Tensor]) -> None:
        """Applies a round of densification. Only rank 0 gives rows, which are `Edit.to_rows`'s.
        Collective. Rebalance before the next view."""
        none = torch.empty(0, sum(map(width_of, fields)), dtype=torch.float32, device="cpu")
        rows = self._comm.all_to_all("growth", dict(enumerate(rows_by_rank or [none])))[0]
        self._store_received()
        parts, pages = rows.split([page.count for page in self.pages]), []
        self._unsettle()
        for page, own in zip(self.pages, parts, strict=True):
            parameters = self.pager.read(page)
            edit = Edit.from_rows(fields, own.to(parameters.values.blocks.device))
            parameters = apply_edit(parameters, edit)
            self.pager.discard(page)
            if len(parameters):
                pages.append(self.pager.add(parameters))
        self.pages = pages
        self._is_sorted &= not self._page_size

    def rebalance(self, partition: Partition) -> None:
        """Moves every Gaussian to the rank of its centre's cell. If the cells are as before, a few
        may stay where they are, since the halo exchange covers them. Collective."""
        is_same = self.partition and self.partition.cuts == partition.cuts and self._is_sorted
        self.partition = partition
        staying = self._exchange(partition, int(STRAYS * len(self)) if is_same else 0)
        if not (self._is_sorted and staying.all()):
            self._unsettle()
            self.pages = repaged(self.pager, self.pages, staying.nonzero()[:, 0], self._page_size)
            self._is_sorted = True
        if not self._bounds:
            detail = (BOXES_PER_PAGE, PAGE_PERIOD) if self._page_size else (BOXES, RANK_PERIOD)
            self._bounds = {p: Bounds(self.pager.read(p).values, *detail) for p in self.pages}

    def _store_received(self) -> None:
        """Makes a page of them. Sorting it now keeps later reads from a disk local."""
        if not sum(map(len, self._received)):
            return
        rows, self._received = torch.cat(self._received), []
        if self._page_size:
            rows = rows[morton_order(rows[:, MEAN])]
        self.pages.append(self.pager.add(Parameters.from_rows(rows)))
        self._is_sorted = False

    def _unsettle(self) -> None:
        """Forgets what refers to the pages, which are about to be replaced, and makes room."""
        self._bounds, self._expected = {}, deque()
        self.pager.evict_all()

    def _boxes(self) -> np.ndarray:
        """Returns [pages, boxes, 2, 3]. New pages have none before they are rebalanced."""
        boxes = [bounds.boxes for bounds in self._bounds.values()]
        return np.stack(boxes) if boxes else np.empty((0, 1, 2, 3))

    def _shown(self, camera: Camera) -> list[Page]:
        if not self._page_size:
            return self.pages
        shown = may_show(camera, self._boxes()).any(1)
        return [self.pages[index] for index in np.flatnonzero(shown)]

    def _exchange(self, partition: Partition, strays: int) -> Tensor:
        """Sends copies of the Gaussians that leave, a piece at a time, and receives those that
        arrive. Returns which of all the Gaussians that are now here stay."""
        self._store_received()
        comm, pages, device = self._comm, list(self.pages), self.pager.read_device
        owners = torch.full((len(self),), comm.rank, dtype=torch.int64, device=device)
        if pages and comm.size > 1:
            owners = partition.locate(column(self.pager, pages, MEAN))
        leaving = (owners != comm.rank).nonzero()[:, 0]
        if len(leaving) <= strays:
            owners, leaving = owners.fill_(comm.rank), leaving[:0]
        rounds = comm.all_gather("balance", int_tensor([math.ceil(len(leaving) / PIECE)]))
        for first in range(0, PIECE * max(map(int, rounds)), PIECE):
            piece = leaving[first : first + PIECE]
            piece = piece[owners[piece].argsort(stable=True)]
            rows = (gathered(self.pager, pages, piece) if len(piece) else self._nothing).rows()
            outgoing = rows.cpu().split(owners[piece].bincount(minlength=comm.size).tolist())
            arrived = comm.all_to_all("balance", dict(enumerate(outgoing)))
            self.receive(torch.cat(list(arrived.values())))
        self._store_received()
        return torch.nn.functional.pad(owners == comm.rank, (0, len(self) - len(owners)), value=1)
