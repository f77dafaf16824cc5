"""One rank at work. Rank 0 is one too, and carries out its own orders as it gives them."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..raster import rows as layout
from ..splat.backends import camera_stats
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


@dataclass
class _Scene:
    """What a rank keeps for one scene."""

    shard: Shard
    savings: frozenset[str]
    photos: PhotoCache = field(default_factory=PhotoCache)
    # By view and size: the tiles in which nearer ranks hid this one, when it was last trained.
    hidden: dict[tuple[int, tuple[int, int]], Tensor] = field(default_factory=dict)
    work: Counter[str] = field(default_factory=Counter)
    context: ShardContext | None = None
    unmeasured_steps: int = 0


class Worker:
    def __init__(
        self, comm: Communicator, stages: Stages, limit: int | None, folder: Path | None
    ) -> None:
        self.comm, self.stages, self.limit, self._folder = comm, stages, limit, folder
        self._scenes: dict[int, _Scene] = {}
        self._selected = 0
        self._begin(messages.Begin(0, frozenset()))

    def handle(self, message: messages.AnyMessage, rows: Tensor | None = None) -> Tensor | None:
        """On rank 0, `rows` goes with a Receive, and the result is what the message makes."""
        match message:
            case messages.Select():
                self._select(message)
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
            case messages.ReadColumn(name):
                return self.shard.gather_column(name)
            case messages.ApplyEdit(fields, counts):
                self.shard.edit(fields, [] if rows is None else rows.split(counts))
            case messages.Photo():
                self._scene.photos.add(message)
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
        work = {
            **self._scene.work,
            "most resident": pager.most_resident,
            "paged in": pager.paged_in,
        }
        counts, bounds = [page.count for page in pages], [page.bounds.tolist() for page in pages]
        return messages.Report(counts, bounds, dict(self.comm.sent), work, peak_memory_mb())

    @property
    def shard(self) -> Shard:
        return self._scene.shard

    @property
    def _scene(self) -> _Scene:
        return self._scenes[self._selected]

    def _begin(self, message: messages.Begin) -> None:
        self._free(self._selected)
        pager = Pager(self.stages.kernels.device, self.limit, self._folder)
        shard = Shard(self.comm, pager, self.limit, message.sh_degree)
        self._scenes[self._selected] = _Scene(shard, message.savings)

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

    def _pass(self, rows: Tensor | None, source: int, target: int) -> Tensor:
        nothing = torch.empty(0, self.shard.row_floats, dtype=torch.float32, device="cpu")
        if self.comm.rank not in (source, target):
            return nothing
        if self.comm.rank == source:
            assert rows is not None
            return self.comm.all_to_all("scene", {target: rows})[target]
        return self.comm.all_to_all("scene", {source: nothing})[source]

    def _train(self, specs: list[messages.StepSpec]) -> Tensor:
        """A row for each: its loss, its rejected updates, and its evidence. A rank waits only for
        those that share a step with it, so steps that need different ranks run at the same time."""
        outcomes = torch.zeros(
            len(specs), 2 + camera_stats.FLOATS, dtype=torch.float64, device="cpu"
        )
        for spec, outcome in zip(specs, outcomes, strict=True):
            if self.comm.rank in spec.ranks:
                self._train_step(spec, outcome)
        self._scene.photos.end_batch()
        self._scene.unmeasured_steps += len(specs)
        if self._scene.unmeasured_steps >= MEASURE_EVERY:
            self._measure()
        return self.comm.all_reduce("orders", outcomes)

    def _train_step(self, spec: messages.StepSpec, outcome: Tensor) -> None:
        """Writes this rank's share. All see the same picture, so only the first speaks of that."""
        step, device = self._step_of(spec), self.stages.kernels.device
        view, pages = self._projected(spec.draw, spec.ranks, 3)
        key = spec.view, spec.draw.camera_spec.size
        background = torch.tensor(spec.background, dtype=torch.float32, device=device)
        image, _ = view.draw(background, True, self._scene.hidden.get(key))
        if "transmittance" in self._scene.savings:
            self._scene.hidden[key] = view.hidden
        first = self.comm.rank == spec.ranks[0]
        found = image.new_zeros(camera_stats.FLOATS) if step.measure else None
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
        if self._scene.unmeasured_steps:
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
        if not (self._scene.context and self._scene.context.partition is partition):
            paged, all_tiles = self.limit is not None, "geometric" not in self._scene.savings
            kernels = self.stages.kernels
            self._scene.context = ShardContext(
                self.comm, kernels, partition, paged, all_tiles, self._scene.work
            )
            self._scene.hidden = {}  # that was behind other planes
        return self._scene.context

    def _measure(self) -> None:
        self.shard.measure()
        self._scene.unmeasured_steps = 0

    def _step_of(self, spec: messages.StepSpec) -> Step:
        camera, draw = spec.draw.camera_spec.camera(), spec.draw
        photo = self._scene.photos.get(spec.view, draw.camera_spec.size)
        pixels = np.frombuffer(photo.pixels, np.uint8).reshape(photo.shape)
        mask = photo.mask and np.frombuffer(photo.mask, np.uint8).reshape(photo.shape[:2])
        view = View("", Path(), camera, pixels, mask if isinstance(mask, np.ndarray) else None)
        learning = spec.ssim_weight, spec.rates, spec.statistics, spec.gain, spec.measure
        return Step(Target(view, camera), spec.background, draw.options, draw.sh_degree, *learning)
