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
from .comm import Link
from .held_photos import HeldPhotos
from .pages import Page, Pager
from .routing import Sight, may_show
from .shard import Holding
from .shared_view import Ground, SharedView

MEASURE_EVERY = 100  # steps between updates of the pages' bounds, which leave room for drift


class Worker:
    def __init__(self, link: Link, stages: Stages, limit: int | None, folder: Path | None) -> None:
        self.link, self.stages, self.limit, self._folder = link, stages, limit, folder
        self._work: Counter[str] = Counter()
        self._begin(messages.Begin(0, frozenset()))

    def obey(self, order: messages.AnyOrder, rows: Tensor | None = None) -> Tensor | None:
        """On rank 0, `rows` goes with a Receive, and the result is what the order makes."""
        match order:
            case messages.Begin():
                self._begin(order)
            case messages.Receive(rank):
                rows = self._pass(rows, 0, rank)
                if rank == self.link.rank:
                    self.holding.receive(rows)
            case messages.Settle(None):
                self.holding.rebalance()
            case messages.Settle(int(count)):
                self.holding.keep_most_opaque(count)
            case messages.Refine(count, fade):
                self.holding.refine(count, fade)
            case messages.Photo():
                self._photos.add(order)
            case messages.Train(lessons):
                return self._train(lessons)
            case messages.Draw(look, background):
                return self._draw(look, background)
            case messages.Fetch(rank, page, start, stop, stride):
                if rank == self.link.rank:
                    table = self.holding.pager.read(self.holding.pages[page])
                    places = torch.arange(
                        start, stop, stride, dtype=torch.int64, device=table.values.blocks.device
                    )
                    rows = table.select(places).rows().cpu()
                return self._pass(rows, rank, 0)
        return None

    def report(self) -> messages.Report:
        pages, pager = self.holding.pages, self.holding.pager
        work = {**self._work, "most resident": pager.most_resident, "paged in": pager.paged_in}
        counts, bounds = [page.count for page in pages], [page.bounds.tolist() for page in pages]
        return messages.Report(counts, bounds, dict(self.link.sent), work, peak_memory_mb())

    def _begin(self, order: messages.Begin) -> None:
        pager = Pager(self.stages.kernels.device, self.limit, self._folder)
        self.holding = Holding(self.link, pager, self.limit, order.sh_degree)
        self._savings, self._row_floats = order.savings, self.holding.row_floats
        self._photos = HeldPhotos()
        self._hidden: dict[tuple[int, tuple[int, int]], Tensor] = {}
        self._ground: Ground | None = None
        self._unmeasured_steps = 0

    def _pass(self, rows: Tensor | None, source: int, target: int) -> Tensor:
        nothing = torch.empty(0, self._row_floats, dtype=torch.float32, device="cpu")
        if self.link.rank not in (source, target):
            return nothing
        if self.link.rank == source:
            assert rows is not None
            return self.link.exchange("scene", {target: rows})[target]
        return self.link.exchange("scene", {source: nothing})[source]

    def _train(self, lessons: list[messages.Lesson]) -> Tensor:
        """A row for each: its loss, its rejected updates, and its evidence. A rank waits only for
        those that share a step with it, so steps that need different ranks run at the same time."""
        outcomes = torch.zeros(len(lessons), 2 + evidence.FLOATS, dtype=torch.float64, device="cpu")
        for lesson, outcome in zip(lessons, outcomes, strict=True):
            if self.link.rank in lesson.ranks:
                self._learn(lesson, outcome)
        self._photos.end_batch()
        self._unmeasured_steps += len(lessons)
        if self._unmeasured_steps >= MEASURE_EVERY:
            self._measure()
        return self.link.total("orders", outcomes)

    def _learn(self, lesson: messages.Lesson, outcome: Tensor) -> None:
        """Writes this rank's share. All see the same picture, so only the first speaks of that."""
        step, device = self._step_of(lesson), self.stages.kernels.device
        view, pages = self._projected(lesson.look, lesson.ranks, 3)
        key = lesson.view, lesson.look.lens.size
        background = torch.tensor(lesson.background, dtype=torch.float32, device=device)
        image, _ = view.draw(background, True, self._hidden.get(key))
        if "transmittance" in self._savings:
            self._hidden[key] = view.hidden
        first = self.link.rank == lesson.ranks[0]
        found = image.new_zeros(evidence.FLOATS) if step.measure else None
        loss, v_image = self.stages.loss(image, step, found if first else None)
        view.backward(v_image, None, lesson.statistics, moments=True)
        rejected = 0
        for index, page in reversed(list(enumerate(pages))):  # the last are still resident
            sums = image.new_empty(layout.round_up(page.count), layout.row_floats(3))
            table = self.holding.pager.resident(page, change=True)
            rejected += self.stages.update(table, step, view.sums(index, sums), found)
        outcome[0], outcome[1] = loss if first else 0, rejected
        if found is not None:
            outcome[2:] = found

    def _draw(self, look: messages.Look, background: list[float]) -> Tensor:
        """[H, W, D + 1]: the colours, then the transmittance."""
        if self._unmeasured_steps:
            self._measure()
        view, _ = self._projected(look, list(self.link.everyone), len(background))
        behind = torch.tensor(background, dtype=torch.float32, device=self.stages.kernels.device)
        return torch.cat(view.draw(behind, False), -1)

    def _projected(
        self, look: messages.Look, ranks: list[int], channels: int
    ) -> tuple[SharedView, list[Page]]:
        camera = look.lens.camera()
        sight = Sight.of(camera.world_to_camera, camera.intrinsics, *look.lens.size)
        view = SharedView(self._current_ground(), ranks, sight, channels)
        pages = [page for page in self.holding.pages if may_show(camera, page.bounds)]
        for page in pages:
            table = self.holding.pager.resident(page)
            view.add(*self.stages.project(table, camera, look.options, look.sh_degree))
        return view, pages

    def _current_ground(self) -> Ground:
        partition = self.holding.partition
        assert partition, "settle the Gaussians first"
        if not (self._ground and self._ground.partition is partition):
            frugal, all_tiles = self.limit is not None, "geometric" not in self._savings
            kernels = self.stages.kernels
            self._ground = Ground(self.link, kernels, partition, frugal, all_tiles, self._work)
            self._hidden = {}  # that was behind other walls
        return self._ground

    def _measure(self) -> None:
        self.holding.measure()
        self._unmeasured_steps = 0

    def _step_of(self, lesson: messages.Lesson) -> Step:
        camera, look = lesson.look.lens.camera(), lesson.look
        photo = self._photos.get(lesson.view, look.lens.size)
        pixels = np.frombuffer(photo.pixels, np.uint8).reshape(photo.shape)
        mask = photo.mask and np.frombuffer(photo.mask, np.uint8).reshape(photo.shape[:2])
        view = View("", Path(), camera, pixels, mask if isinstance(mask, np.ndarray) else None)
        learning = lesson.ssim_weight, lesson.rates, lesson.statistics, lesson.gain, lesson.measure
        return Step(
            Target(view, camera), lesson.background, look.options, look.sh_degree, *learning
        )
