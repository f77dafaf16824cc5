"""One rank's part of a scene, kept balanced with the other ranks' and sorted into its cells.

Unless a method says otherwise, every rank calls it at the same point.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ..splat.backends.parameters import LOG_SCALE, MEAN, Parameters
from ..splat.morton import morton_order
from ..splat.scene import PIECE
from ..splat.train.densify.edit import Edit, apply_edit, read_column, width_of
from .comm import Communicator, int_tensor
from .pages import Page, Pager
from .partition import SAMPLES_PER_CELL, Partition, thinned
from .routing import bounds_of

IMBALANCE = 1.1  # the fullest rank's count over the mean, past which space is cut again
# The size of a cell when it is cut, and at its fullest, as shares of the resident limit. The rest
# of the limit is room for the cell's halo.
CELL_SHARE, FULLEST_CELL = 0.45, 0.6


class Shard:
    def __init__(self, comm: Communicator, pager: Pager, limit: int | None, sh_degree: int) -> None:
        self._comm, self.pager, self._limit = comm, pager, limit
        self._nothing = Parameters.empty(sh_degree)
        self.row_floats = self._nothing.rows().shape[1]
        self.pages: list[Page] = []
        self.partition: Partition | None = None

    def __len__(self) -> int:
        return sum(page.count for page in self.pages)

    def receive(self, rows: Tensor) -> None:
        """Adds Gaussians from anywhere in space. Only the receiving rank calls this."""
        self.pages.append(self.pager.add(Parameters.from_rows(rows)))

    def rows(self, page: int, start: int, stop: int, stride: int) -> Tensor:
        """Returns some of a page's Gaussians, on the host. Only their owner calls this."""
        parameters = self.pager.read(self.pages[page])
        device = parameters.values.blocks.device
        places = torch.arange(start, stop, stride, dtype=torch.int64, device=device)
        return parameters.select(places).rows().cpu()

    def rebalance(self) -> None:
        """Moves every Gaussian to the cell of its centre, after cutting space again if need be."""
        if self.partition is None or self._is_unbalanced():
            self.partition = self._cut()
        comm, partition, pager = self._comm, self.partition, self.pager
        arrived: dict[int, list[Page]] = {cell: [] for cell in partition.cells_of(comm.rank)}
        pieces = sum(math.ceil(page.count / PIECE) for page in self.pages)
        leaving = self._leaving()
        for _ in range(max(map(int, comm.all_gather("balance", int_tensor([pieces]))))):
            rows = next(leaving, self._nothing).rows().cpu()
            owners = partition.locate(rows[:, MEAN]) // partition.per_rank
            outgoing = {rank: rows[owners == rank] for rank in comm.ranks}
            del rows
            for rows in comm.all_to_all("balance", outgoing).values():
                cells = partition.locate(rows[:, MEAN])
                for cell in cells.unique().tolist():
                    arrived[cell].append(pager.add(Parameters.from_rows(rows[cells == cell])))
        next(leaving, None)  # lets go of the last page, and of any empty ones
        for parts in filter(None, arrived.values()):
            parameters = Parameters.joined([pager.take(part) for part in parts])
            self.pages.append(pager.add(parameters.select(morton_order(parameters.values[MEAN]))))
        self.measure()

    def _leaving(self) -> Iterator[Parameters]:
        while self.pages:
            yield from self.pager.take(self.pages.pop()).pieces()

    def measure(self) -> None:
        """Updates the bounds of this rank's pages."""
        for page in self.pages:
            values = self.pager.read(page).values
            page.bounds = bounds_of(values[MEAN], values[LOG_SCALE])

    def gather_column(self, name: str) -> Tensor:
        """Returns on rank 0 that column of all the Gaussians, by rank and then by page."""
        none = read_column(self._nothing, name)
        own = torch.cat([none, *(read_column(self.pager.read(p), name).cpu() for p in self.pages)])
        outgoing = dict.fromkeys(self._comm.ranks if self._comm.rank == 0 else (), none) | {0: own}
        return torch.cat(list(self._comm.all_to_all("growth", outgoing).values()))

    def edit(self, fields: list[str], rows_by_rank: Sequence[Tensor]) -> None:
        """Applies a round of densification. Only rank 0 gives rows, which are `Edit.to_rows`'s."""
        none = torch.empty(0, sum(map(width_of, fields)), dtype=torch.float32, device="cpu")
        rows = self._comm.all_to_all("growth", dict(enumerate(rows_by_rank or [none])))[0]
        by_page, pages = rows.split([page.count for page in self.pages]), []
        for page, own in zip(self.pages, by_page, strict=True):
            parameters = self.pager.take(page)
            edit = Edit.from_rows(fields, own.to(parameters.values.blocks.device))
            pages.append(self.pager.add(apply_edit(parameters, edit)))
            del parameters
        self.pages = pages
        self.rebalance()

    def _is_unbalanced(self) -> bool:
        assert self.partition
        counts = int_tensor([0] * len(self.partition.boxes))
        for page in self.pages:
            cells = self.partition.locate(self.pager.read(page).values[MEAN])
            counts += cells.bincount(minlength=len(counts)).cpu()
        counts = self._comm.all_reduce("balance", counts)
        by_rank = counts.view(self._comm.size, -1).sum(1).double()
        crowded = self._limit is not None and counts.max() > FULLEST_CELL * self._limit
        return bool(crowded or by_rank.max() > IMBALANCE * by_rank.mean())

    def _cut(self) -> Partition:
        total, per_rank = int(self._comm.all_reduce("balance", int_tensor([len(self)]))), 1
        if self._limit:
            per_rank = max(1, math.ceil(total / self._comm.size / (CELL_SHARE * self._limit)))
        share = SAMPLES_PER_CELL * per_rank / max(len(self), 1)
        samples = [
            thinned(self.pager.read(page).values[MEAN], math.ceil(share * page.count)).cpu()
            for page in self.pages
        ]
        none = torch.empty(0, 3, dtype=torch.float32, device="cpu")
        return Partition.agreed(self._comm, torch.cat([none, *samples]), len(self), per_rank)
