"""What a rank does for each message. Rank 0 is a worker too, and handles its own messages."""

import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..splat.backends.backend import FusedBackend
from ..splat.io.memory import peak_memory_mb
from . import messages
from .checkpoint import read_rows, write_rows
from .comm import Communicator
from .pages import make_pager
from .partition import Partition
from .shard import Shard
from .steps import CustomLosses, Scene, StepRunner


class Worker:
    def __init__(
        self, comm: Communicator, backend: FusedBackend, limit: int | None, folder: Path | None
    ) -> None:
        self.comm, self.backend, self.limit, self._folder = comm, backend, limit, folder
        self._scenes: dict[int, Scene] = {}
        self._selected, self._steps = 0, StepRunner(comm, backend)
        self._begin(messages.Begin(0, frozenset()))

    def handle(self, message: messages.AnyMessage, local: Any = None) -> Tensor | None:
        """Does what a message asks, and returns its result on rank 0.

        `local` is what only rank 0 has: the rows of a Receive or an ApplyEdit, or the CustomLosses
        of a Train.
        """
        match message:
            case messages.Select():
                self._select(message)
            case messages.Begin():
                self._begin(message)
            case messages.Receive(rank):
                rows = self._transfer(local, 0, rank)
                if rank == self.comm.rank:
                    self.shard.receive(rows)
            case messages.Sample(count):
                return self._sample(count)
            case messages.Rebalance(cuts):
                self._rebalance(Partition(cuts))
            case messages.ReadColumn(name):
                return self.shard.gather_column(name)
            case messages.ApplyEdit(fields, counts):
                self.shard.edit(fields, [] if local is None else local.split(counts))
            case messages.Photo():
                self._scene.photos.add(message)
            case messages.Train():
                return self._train(message, local)
            case messages.Draw():
                return self._steps.draw(self._scene, message)
            case messages.Fetch(rank, page, start, stop, stride):
                rows = (
                    self.shard.rows(page, start, stop, stride) if rank == self.comm.rank else None
                )
                return self._transfer(rows, rank, 0)
            case messages.WriteRows():
                return write_rows(self.comm, self.shard, message)
            case messages.ReadRows():
                return read_rows(self.comm, self.shard, message)
        return None

    def report(self) -> messages.Report:
        pages, pager = self.shard.pages, self.shard.pager
        work = {
            **self._scene.counters,
            "most resident": pager.most_resident,
            "paged in": pager.paged_in,
            "paged out": pager.paged_out,
        }
        counts, bounds = [page.count for page in pages], self.shard.bounds().tolist()
        seconds = time.thread_time() - self.comm.seconds, self.comm.seconds
        return messages.Report(
            counts, bounds, dict(self.comm.sent), work, peak_memory_mb(), seconds
        )

    @property
    def shard(self) -> Shard:
        return self._scene.shard

    @property
    def _scene(self) -> Scene:
        return self._scenes[self._selected]

    def _begin(self, message: messages.Begin) -> None:
        self._free(self._selected)
        pager = make_pager(self.backend, self.limit, self._folder)
        shard = Shard(self.comm, pager, message.sh_degree)
        self._scenes[self._selected] = Scene(shard, message.savings)

    def _select(self, message: messages.Select) -> None:
        for number in message.unused:
            self._free(number)
        if self._selected != message.scene and self._selected in self._scenes:
            self.shard.pager.evict_all()  # the limit holds for all scenes together
        self._selected = message.scene

    def _free(self, number: int) -> None:
        if scene := self._scenes.pop(number, None):
            for page in scene.shard.pages:
                scene.shard.pager.discard(page)

    def _transfer(self, rows: Tensor | None, source: int, target: int) -> Tensor:
        nothing = torch.empty(0, self.shard.row_floats, dtype=torch.float32, device="cpu")
        if self.comm.rank not in (source, target):
            return nothing
        if self.comm.rank == source:
            assert rows is not None
            return self.comm.all_to_all("scene", {target: rows})[target]
        return self.comm.all_to_all("scene", {source: nothing})[source]

    def _sample(self, count: int) -> Tensor:
        """Returns on rank 0 each Gaussian's geometry, and then how many it stands for."""
        sample = self.shard.sample(count)
        own = torch.nn.functional.pad(sample, (0, 1), value=len(self.shard) / max(len(sample), 1))
        return self.comm.gather("balance", own)

    def _rebalance(self, partition: Partition) -> None:
        if self.shard.partition and self.shard.partition.cuts != partition.cuts:
            self._scene.hidden.clear()  # they were found with other cells
        self.shard.rebalance(partition)

    def _train(self, batch: messages.Train, custom: CustomLosses | None) -> Tensor:
        return self._steps.train(self._scene, batch, custom)
