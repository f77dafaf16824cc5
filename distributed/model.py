"""A sharded scene as rank 0 sees it: the trainer's `Model`, and its renderer."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..raster.packed import PackedSplats
from ..raster.records import Blended, Options, Splats, Views
from ..splat.backends.backend import Backend
from ..splat.backends.parameters import Parameters
from ..splat.backends.step import Loss, Outcome, Step
from ..splat.camera import Camera
from ..splat.gaussians import Gaussians
from ..splat.rendering.renderer import Renderer
from ..splat.scene import PIECE, InPieces, Pieces, Scene
from ..splat.train.checkpoint import StoredParameters
from ..splat.train.densify.edit import Edit, highest
from ..splat.train.settings import MAX_GAUSSIANS
from . import messages
from .balance import Survey, sample_size
from .batches import Dispatcher
from .checkpoint import read_in_parallel, write_in_parallel
from .plan import batch_steps, check_room
from .process_group import ProcessGroup
from .steps import CustomLosses
from .view_order import order_for_paging

SAMPLE = 20_000  # Gaussians that stand for the scene when a first view is chosen


class ShardedModel:
    column_device = torch.device("cpu")  # a column of the whole scene may not fit on one card

    def __init__(
        self, group: ProcessGroup, savings: frozenset[str] = frozenset(messages.SAVINGS)
    ) -> None:
        self._group, self._savings, backend = group, savings, group.worker.backend
        self.name, self.pixels_per_second = backend.name, backend.pixels_per_second
        self.device = backend.device
        self._waiting: list[Step] = []
        self._outcomes: list[Outcome] = []
        self._dispatcher = Dispatcher(group, savings)
        self._reports: list[messages.Report] = []
        self._number = next(group.scene_numbers)
        weakref.finalize(self, group.unused_scenes.append, self._number)

    def __len__(self) -> int:
        return sum(sum(report.counts) for report in self._reports)

    def fill(self, params: InPieces[Parameters], limit: int | None = None) -> None:
        group, sent = self._group, [0] * self._group.size
        most = limit if limit and limit < MAX_GAUSSIANS else len(params)
        check_room(most, group.size, group.worker.limit)
        # The share is small enough that every rank gets some, however large the pieces are.
        share = min(PIECE, -(-len(params) // group.size))
        begun = False
        for piece in params.pieces():
            if not begun:
                self._broadcast(messages.Begin(piece.sh_degree, self._savings))
                begun, self._dispatcher = True, Dispatcher(group, self._savings)
            if isinstance(params, StoredParameters):  # its first piece has only told the degree
                read_in_parallel(self._broadcast, group.size, params)
                break
            for rows in piece.rows().split(share):
                rank = sent.index(min(sent))
                self._broadcast(messages.Receive(rank), rows)
                sent[rank] += len(rows)
        if limit and limit < len(params):
            self.keep_most_opaque(limit)
        else:
            self._rebalance()

    def order_views(self, cameras: Sequence[Camera]) -> Sequence[int]:
        return order_for_paging(cameras, self._reports, self._group.worker.limit)

    def start(self, step: Step, losses: Sequence[Loss] = ()) -> None:
        """Steps wait to be sent as a batch. One with custom losses runs now, since it may raise."""
        if not losses:
            self._waiting.append(step)
            return
        self._run_waiting()
        self._waiting = [step]
        self._run_waiting(CustomLosses(losses, step.target))

    def end_batch(self, seconds: float) -> None:
        if self._dispatcher.lasts(len(self._waiting), seconds) or seconds <= 0:
            self._run_waiting()

    def outcomes(self, wait: bool) -> list[Outcome]:
        # The first step runs alone, so that there is a loss to show.
        is_first = not self._dispatcher.counters["steps"]
        if wait or is_first or len(self._waiting) >= batch_steps(self._group.size):
            self._run_waiting()
        ended, self._outcomes = self._outcomes, []
        return ended

    def release(self) -> None:
        self._waiting, self._outcomes = [], []

    def column(self, name: str) -> Tensor:
        return self._broadcast(messages.ReadColumn(name))

    def highest(self, score: Tensor, count: int) -> Tensor:
        """Scores that differ by under half a percent are tied. The tie goes to the earlier page,
        and within a page to the higher score."""
        sizes = [size for report in self._reports for size in report.counts]
        keys = score.abs().view(torch.int32).long()
        for page, part in enumerate(keys.split(sizes)):
            part.copy_((part >> 15) << 40 | (len(sizes) - page) << 15 | part & 0x7FFF)
        return highest(keys.masked_fill_(score == 0, 0), count)

    def edit(self, edit: Edit) -> None:
        fields, rows = edit.to_rows(len(self))
        counts = [sum(report.counts) for report in self._reports]
        self._broadcast(messages.ApplyEdit(fields, counts), rows)
        self._rebalance()

    def keep_most_opaque(self, count: int) -> None:
        logits = self.column("logit_opacities")
        kept = self.highest(logits.sigmoid().nan_to_num(), count)
        self.edit(Edit(removed=~kept, priority=logits))

    def parameters(self) -> Pieces[Parameters]:
        pages = [report.counts for report in self._reports]
        return Pieces(len(self), self._fetched, partial(write_in_parallel, self._broadcast, pages))

    def renderer(self, details: dict[str, Any], near_plane: float) -> Renderer:
        parts = list(self._fetched(max(1, len(self) // SAMPLE)))
        some = replace(Parameters.joined(parts).gaussians(), **details)
        sample = _Sample(**vars(some), count=len(self))
        return ShardedRenderer(self._broadcast, sample, self._group.worker.backend, near_plane)

    def figures(self) -> dict[str, Any]:
        """Returns the totals so far, for metrics.json and the benchmark."""
        reports = self._reports
        sent = sum((Counter(report.sent) for report in reports), self._group.control.sent)
        work: Counter[str] = Counter()
        for report in reports:
            work.update(report.work)  # unlike a sum, this keeps the counters that are zero
        work["most resident"] = max(report.work["most resident"] for report in reports)
        return {
            "gaussians": [sum(report.counts) for report in reports],
            "peak_memory_mb": [report.peak_memory_mb for report in reports],
            "bytes_sent": dict(sent),
            "work": {**self._dispatcher.counters, **work},
        }

    def _broadcast(self, message: messages.AnyMessage, local: object = None) -> Tensor:
        group = self._group
        with group.working_on(self._number):
            result = group.broadcast(message, local)
            if isinstance(message, messages.REPORTED):
                self._reports = group.reports
        return result

    def _fetched(self, stride: int = 1) -> Iterator[Parameters]:
        for rank, report in enumerate(self._reports):
            for page, count in enumerate(report.counts):
                for start in range(0, count, PIECE * stride):
                    stop = min(count, start + PIECE * stride)
                    rows = self._broadcast(messages.Fetch(rank, page, start, stop, stride))
                    yield Parameters.from_rows(rows)

    def _run_waiting(self, custom: CustomLosses | None = None) -> None:
        if not self._waiting:
            return
        with self._group.working_on(self._number):
            steps, self._waiting = self._waiting, []
            train = partial(self._broadcast, local=custom)
            outcomes = self._dispatcher.run(steps, self._reports, train, custom is not None)
            if custom and custom.error:
                raise custom.error
            self._outcomes += outcomes
            if self._dispatcher.balancer.is_due:
                self._rebalance(edited=False)

    def _rebalance(self, edited: bool = True) -> None:
        balancer = self._dispatcher.balancer
        with self._group.working_on(self._number):
            before, sample = balancer.partition, messages.Sample(sample_size(self._group.size))
            partition = balancer.update(Survey(self._broadcast(sample)))
            if edited or partition is not before:
                self._broadcast(messages.Rebalance(partition.cuts))


@dataclass(frozen=True, eq=False)
class _Sample(Gaussians):
    """A scene whose tensors hold a few of the Gaussians, and whose length is that of all."""

    count: int = 0

    def __len__(self) -> int:
        return self.count


class ShardedRenderer(Renderer):
    """Draws the scene that the ranks hold. Its own `scene` is only a sample of that."""

    local = False

    def __init__(
        self,
        broadcast: Callable[[messages.Draw], Tensor],
        sample: Scene,
        backend: Backend,
        near_plane: float,
    ) -> None:
        super().__init__(sample, backend, near_plane)
        self._broadcast = broadcast

    def _blend(
        self, splats: Splats | PackedSplats, view: Views, options: Options, background: Tensor
    ) -> Blended:
        (fx, _, cx), (_, fy, cy), _ = view.intrinsics[0].tolist()
        camera = Camera(view.viewmats[0].cpu().numpy(), fx, fy, cx, cy, view.width, view.height)
        message = messages.Draw(camera, options, splats.sh_degree or 0, background.tolist())
        drawn = self._broadcast(message)[None]
        return Blended(*torch.tensor_split(drawn, [len(background)], -1))
