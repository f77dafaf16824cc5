"""One rank at work. Rank 0 is one too, and carries out its own orders as it gives them."""

from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..raster import rows as layout
from ..splat.backends import evidence
from ..splat.backends.stages import Stages
from ..splat.backends.step import Step, Target
from ..splat.datasets.capture import View
from ..splat.io.memory import peak_memory_mb
from . import messages
from .comm import Communicator
from .compositor import ShardContext, ShardedCompositor
from .pages import Page, Pager
from .photos import PhotoCache
from .routing import Frustum, may_show
from .shard import Shard

MEASURE_EVERY = 100  # steps between updates of the pages' bounds, which leave room for drift


class Worker:
    def __init__(
        self, comm: Communicator, stages: Stages, limit: int | None, folder: Path | None
    ) -> None:
        self.comm, self.stages, self.limit, self._folder = comm, stages, limit, folder
        self._work: Counter[str] = Counter()
        self._begin(messages.Begin(0, frozenset()))

    def handle(self, message: messages.AnyMessage, rows: Tensor | None = None) -> Tensor | None:
        """On rank 0, `rows` goes with a Receive, and the result is what the message makes."""
        match message:
            case messages.Begin():
                self._begin(message)
            case messages.Receive(rank):
                rows = self._pass(rows, 0, rank)
                if rank == self.comm.rank:
                    self.shard.receive(rows)
            case messages.Rebalance(None):
                self.shard.rebalance()
            case messages.Rebalance(int(count)):
                self.shard.keep_most_opaque(count)
            case messages.Refine(count, fade):
                self.shard.refine(count, fade)
            case messages.Photo():
                self._photos.add(message)
            case messages.Train(specs):
                return self._train(specs)
            case messages.Draw(draw, background):
                return self._draw(draw, background)
            case messages.Fetch(rank, page, start, stop, stride):
                if rank == self.comm.rank:
                    table = self.shard.pager.read(self.shard.pages[page])
                    places = torch.arange(
                        start, stop, stride, dtype=torch.int64, device=table.values.blocks.device
                    )
                    rows = table.select(places).rows().cpu()
                return self._pass(rows, rank, 0)
        return None

    def report(self) -> messages.Report:
        pages, pager = self.shard.pages, self.shard.pager
        work = {**self._work, "most resident": pager.most_resident, "paged in": pager.paged_in}
        counts, bounds = [page.count for page in pages], [page.bounds.tolist() for page in pages]
        return messages.Report(counts, bounds, dict(self.comm.sent), work, peak_memory_mb())

    def _begin(self, message: messages.Begin) -> None:
        pager = Pager(self.stages.kernels.device, self.limit, self._folder)
        self.shard = Shard(self.comm, pager, self.limit, message.sh_degree)
        self._savings, self._row_floats = message.savings, self.shard.row_floats
        self._photos = PhotoCache()
        self._hidden: dict[tuple[int, tuple[int, int]], Tensor] = {}
        self._context: ShardContext | None = None
        self._unmeasured_steps = 0

    def _pass(self, rows: Tensor | None, source: int, target: int) -> Tensor:
        nothing = torch.empty(0, self._row_floats, dtype=torch.float32, device="cpu")
        if self.comm.rank not in (source, target):
            return nothing
        if self.comm.rank == source:
            assert rows is not None
            return self.comm.all_to_all("scene", {target: rows})[target]
        return self.comm.all_to_all("scene", {source: nothing})[source]

    def _train(self, specs: list[messages.StepSpec]) -> Tensor:
        """A row for each: its loss, its rejected updates, and its evidence. A rank waits only for
        those that share a step with it, so steps that need different ranks run at the same time."""
        outcomes = torch.zeros(len(specs), 2 + evidence.FLOATS, dtype=torch.float64, device="cpu")
        for spec, outcome in zip(specs, outcomes, strict=True):
            if self.comm.rank in spec.ranks:
                self._train_step(spec, outcome)
        self._photos.end_batch()
        self._unmeasured_steps += len(specs)
        if self._unmeasured_steps >= MEASURE_EVERY:
            self._measure()
        return self.comm.all_reduce("orders", outcomes)

    def _train_step(self, spec: messages.StepSpec, outcome: Tensor) -> None:
        """Writes this rank's share. All see the same picture, so only the first speaks of that."""
        step, device = self._step_of(spec), self.stages.kernels.device
        view, pages = self._projected(spec.draw, spec.ranks, 3)
        key = spec.view, spec.draw.camera_spec.size
        background = torch.tensor(spec.background, dtype=torch.float32, device=device)
        image, _ = view.draw(background, True, self._hidden.get(key))
        if "transmittance" in self._savings:
            self._hidden[key] = view.hidden
        first = self.comm.rank == spec.ranks[0]
        found = image.new_zeros(evidence.FLOATS) if step.measure else None
        loss, v_image = self.stages.loss(image, step, found if first else None)
        view.backward(v_image, None, spec.statistics, moments=True)
        rejected = 0
        for index, page in reversed(list(enumerate(pages))):  # the last are still resident
            sums = image.new_empty(layout.round_up(page.count), layout.row_floats(3))
            table = self.shard.pager.resident(page, change=True)
            rejected += self.stages.update(table, step, view.sums(index, sums), found)
        outcome[0], outcome[1] = loss if first else 0, rejected
        if found is not None:
            outcome[2:] = found

    def _draw(self, draw: messages.DrawSpec, background: list[float]) -> Tensor:
        """[H, W, D + 1]: the colours, then the transmittance."""
        if self._unmeasured_steps:
            self._measure()
        view, _ = self._projected(draw, list(self.comm.ranks), len(background))
        behind = torch.tensor(background, dtype=torch.float32, device=self.stages.kernels.device)
        return torch.cat(view.draw(behind, False), -1)

    def _projected(
        self, draw: messages.DrawSpec, ranks: list[int], channels: int
    ) -> tuple[ShardedCompositor, list[Page]]:
        camera = draw.camera_spec.camera()
        frustum = Frustum.of(camera.world_to_camera, camera.intrinsics, *draw.camera_spec.size)
        view = ShardedCompositor(self._current_context(), ranks, frustum, channels)
        pages = [page for page in self.shard.pages if may_show(camera, page.bounds)]
        for page in pages:
            table = self.shard.pager.resident(page)
            view.add(*self.stages.project(table, camera, draw.options, draw.sh_degree))
        return view, pages

    def _current_context(self) -> ShardContext:
        partition = self.shard.partition
        assert partition, "settle the Gaussians first"
        if not (self._context and self._context.partition is partition):
            paged, all_tiles = self.limit is not None, "geometric" not in self._savings
            kernels = self.stages.kernels
            self._context = ShardContext(
                self.comm, kernels, partition, paged, all_tiles, self._work
            )
            self._hidden = {}  # that was behind other planes
        return self._context

    def _measure(self) -> None:
        self.shard.measure()
        self._unmeasured_steps = 0

    def _step_of(self, spec: messages.StepSpec) -> Step:
        camera, draw = spec.draw.camera_spec.camera(), spec.draw
        photo = self._photos.get(spec.view, draw.camera_spec.size)
        pixels = np.frombuffer(photo.pixels, np.uint8).reshape(photo.shape)
        mask = photo.mask and np.frombuffer(photo.mask, np.uint8).reshape(photo.shape[:2])
        view = View("", Path(), camera, pixels, mask if isinstance(mask, np.ndarray) else None)
        learning = spec.ssim_weight, spec.rates, spec.statistics, spec.gain, spec.measure
        return Step(Target(view, camera), spec.background, draw.options, draw.sh_degree, *learning)
