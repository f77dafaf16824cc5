"""What a rank does for each message. Rank 0 is a worker too, and handles its own messages."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..splat.backends import camera_stats
from ..splat.backends.backend import FusedBackend, Pending
from ..splat.backends.step import CameraStats, Channels, Loss, Outcome, Step, Target
from ..splat.backends.train_step import Page, train_step
from ..splat.camera import Camera
from ..splat.datasets.capture import View
from ..splat.errors import InputError
from ..splat.io.memory import peak_memory_mb
from . import messages
from .checkpoint import read_rows, write_rows
from .comm import Communicator
from .compositor import ShardContext, ShardedCompositor, ShardedView, StepAbandonedError
from .pages import make_pager
from .photos import PhotoCache
from .routing import Frustum
from .shard import Shard

MEASURE_EVERY = 100  # steps between updates of the pages' bounds, which leave room for drift
_SUMS = 3  # the column of an outcome's row at which the camera's sums begin


@dataclass
class CustomLosses:
    """A user's losses for one step. They stay on rank 0, since nothing is pickled."""

    losses: Sequence[Loss]
    view: View
    error: InputError | None = None  # it is raised only when the ranks are in step again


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
        self, comm: Communicator, backend: FusedBackend, limit: int | None, folder: Path | None
    ) -> None:
        self.comm, self.backend, self.limit, self._folder = comm, backend, limit, folder
        self._scenes: dict[int, _Scene] = {}
        self._selected = 0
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
            case messages.Rebalance():
                self.shard.rebalance()
            case messages.ReadColumn(name):
                return self.shard.gather_column(name)
            case messages.ApplyEdit(fields, counts):
                self.shard.edit(fields, [] if local is None else local.split(counts))
                self.shard.rebalance()
            case messages.Photo():
                self._scene.photos.add(message)
            case messages.Train(specs):
                return self._train(specs, local)
            case messages.Draw():
                return self._draw(message)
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
            **self._scene.work,
            "most resident": pager.most_resident,
            "paged in": pager.paged_in,
            "paged out": pager.paged_out,
        }
        counts, bounds = [page.count for page in pages], self.shard.bounds().tolist()
        return messages.Report(counts, bounds, dict(self.comm.sent), work, peak_memory_mb())

    @property
    def shard(self) -> Shard:
        return self._scene.shard

    @property
    def _scene(self) -> _Scene:
        return self._scenes[self._selected]

    def _begin(self, message: messages.Begin) -> None:
        self._free(self._selected)
        pager = make_pager(self.backend, self.limit, self._folder)
        shard = Shard(self.comm, pager, message.sh_degree)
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

    def _transfer(self, rows: Tensor | None, source: int, target: int) -> Tensor:
        nothing = torch.empty(0, self.shard.row_floats, dtype=torch.float32, device="cpu")
        if self.comm.rank not in (source, target):
            return nothing
        if self.comm.rank == source:
            assert rows is not None
            return self.comm.all_to_all("scene", {target: rows})[target]
        return self.comm.all_to_all("scene", {source: nothing})[source]

    def _train(self, specs: list[messages.StepSpec], custom: CustomLosses | None) -> Tensor:
        """Returns a row for each step, which `outcome_of` reads. A rank waits only for those that
        share a step with it, so steps that need different ranks run at the same time."""
        scene, rank = self._scene, self.comm.rank
        started = [self._start(spec, custom) if rank in spec.ranks else None for spec in specs]
        rows = np.zeros((len(specs), _SUMS + camera_stats.FLOATS))
        for spec, pending, row in zip(specs, started, rows, strict=True):
            with _keeping_error(custom):
                if pending:
                    _write_outcome(row, pending(), rank == spec.ranks[0])
        scene.photos.end_batch()
        scene.unmeasured_steps += len(specs)
        if scene.unmeasured_steps >= MEASURE_EVERY:
            self._measure()
        return self.comm.all_reduce("orders", torch.from_numpy(rows))

    def _start(self, spec: messages.StepSpec, custom: CustomLosses | None) -> Pending | None:
        """Runs this rank's part of a step. Returns None if a custom loss has refused it."""
        scene, camera = self._scene, spec.step.target.camera
        key = spec.photo, (camera.width, camera.height)
        photo = scene.photos.get(*key)
        pixels = np.frombuffer(photo.pixels, np.uint8).reshape(photo.shape)
        mask = np.frombuffer(photo.mask, np.uint8).reshape(photo.shape[:2]) if photo.mask else None
        named = custom.view if custom else spec.step.target.view  # a loss may look up its name
        target = Target(replace(named, camera=camera, pixels=pixels, mask=mask), camera)
        step = replace(spec.step, target=target)
        # The other ranks blend the same channels, and get the gradient from rank 0.
        losses = custom.losses if custom else [lambda picture, view: 0] * spec.custom_losses
        view, pages = self._view_of(camera, spec.ranks, Channels.of(step, losses))
        compositor = ShardedCompositor(view, scene.hidden.get(key), self.comm if losses else None)
        pending = None
        with suppress(StepAbandonedError), _keeping_error(custom):
            pending = train_step(self.backend, pages, step, compositor, losses)
        if custom and custom.error:
            compositor.abandon()
        if pending and "transmittance" in scene.savings:
            scene.hidden[key] = view.hidden
        return pending

    def _draw(self, spec: messages.Draw) -> Tensor:
        """Returns [H, W, D + 1]: the colours, then the transmittance."""
        if self._scene.unmeasured_steps:
            self._measure()
        backend, camera, channels = self.backend, spec.camera, Channels(depth=spec.options.depth)
        view, pages = self._view_of(camera, self.comm.ranks, channels)
        for page in pages:
            view.add(*backend.project(page(False), camera, spec.options, spec.sh_degree, channels))
        behind = torch.tensor(spec.background, dtype=torch.float32, device=backend.device)
        return torch.cat(view.draw(behind, False), -1)

    def _view_of(
        self, camera: Camera, ranks: Sequence[int], channels: Channels
    ) -> tuple[ShardedView, list[Page]]:
        """Returns this rank's part in drawing a camera, and the pages that may show in it."""
        scene, partition = self._scene, self.shard.partition
        assert partition, "rebalance the Gaussians first"
        if not (scene.context and scene.context.partition is partition):
            paged, all_tiles = self.limit is not None, "geometric" not in scene.savings
            kernels = self.backend.kernels
            scene.context = ShardContext(
                self.comm, kernels, partition, paged, all_tiles, scene.work
            )
            scene.hidden = {}  # it was found with other cells
        frustum = Frustum.of(camera.world_to_camera, camera.intrinsics, camera.width, camera.height)
        view = ShardedView(scene.context, ranks, frustum, channels.count)
        return view, [*self.shard.pages_for(camera)]

    def _measure(self) -> None:
        self.shard.measure()
        self._scene.unmeasured_steps = 0


@contextmanager
def _keeping_error(custom: CustomLosses | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if custom is None:
            raise
        custom.error = error


def _write_outcome(row: np.ndarray, outcome: Outcome, is_first: bool) -> None:
    """Writes a rank's share of the sum over ranks. All of them see the same picture, so only the
    step's first rank counts what is measured on that."""
    row[:_SUMS] = outcome.rejected, *((outcome.loss, outcome.custom_loss) if is_first else (0, 0))
    if outcome.camera_stats:
        own = slice(None) if is_first else camera_stats.POSE
        row[_SUMS:][own] = outcome.camera_stats.sums[own]


def outcome_of(step: Step, row: np.ndarray) -> Outcome:
    """Reads a row of the result of a Train message."""
    rejected, loss, custom_loss = row[:_SUMS].tolist()
    stats = CameraStats(step.target, row[_SUMS:]) if step.measure else None
    return Outcome(loss, int(rejected), stats, custom_loss)
