"""A scene that lives on many ranks, as rank 0 sees it: the trainer's `Model`."""

import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..raster.packed import PackedSplats
from ..raster.records import Blended, Options, Splats, Views
from ..splat.backends.backend import Backend
from ..splat.backends.parameters import Parameters
from ..splat.backends.step import CameraStats, Loss, Outcome, Step
from ..splat.camera import Camera
from ..splat.errors import InputError
from ..splat.gaussians import Gaussians
from ..splat.rendering.renderer import Renderer
from ..splat.scene import PIECE, InPieces, Pieces
from ..splat.train.densify.edit import Edit, highest
from ..splat.train.settings import MAX_GAUSSIANS
from . import messages
from .partition import Partition
from .photos import PhotoSender
from .plan import STEPS_PER_RANK, check_room
from .process_group import ProcessGroup
from .routing import may_show

SAMPLE = 20_000  # Gaussians that stand for the scene when a first view is chosen


class ShardedModel:
    column_device = torch.device("cpu")  # a column of the whole scene may not fit on one card
    trains_surfaces = False  # its layers carry only colour

    def __init__(
        self, group: ProcessGroup, savings: frozenset[str] = frozenset(messages.SAVINGS)
    ) -> None:
        self._group, self._savings, stages = group, savings, group.worker.stages
        self.name, self.pixels_per_second = stages.name, stages.pixels_per_second
        self.device = stages.kernels.device
        self._waiting: list[Step] = []
        self._photos = PhotoSender(group.size, group.send_photo)
        self._steps = self._rounds = 0
        self._reports: list[messages.Report] = []
        self._partition: Partition | None = None
        self._number = next(group.scene_numbers)
        weakref.finalize(self, group.unused_scenes.append, self._number)

    def __len__(self) -> int:
        return sum(sum(report.counts) for report in self._reports)

    def fill(self, table: InPieces[Parameters], limit: int | None = None) -> None:
        group, dealt = self._group, [0] * self._group.size
        most = limit if limit and limit < MAX_GAUSSIANS else len(table)
        check_room(most, group.size, group.worker.limit)
        # Small enough that every rank gets some, however the pieces came.
        share = min(PIECE, -(-len(table) // group.size))
        begun = False
        for piece in table.pieces():
            if not begun:
                self._broadcast(messages.Begin(piece.sh_degree, self._savings))
                begun, self._photos = True, PhotoSender(group.size, group.send_photo)
            for rows in piece.rows().split(share):
                rank = dealt.index(min(dealt))
                self._broadcast(messages.Receive(rank), rows)
                dealt[rank] += len(rows)
        self._broadcast(messages.Rebalance(limit if limit and limit < len(table) else None))

    def start(self, step: Step, losses: Sequence[Loss] = ()) -> None:
        if losses:
            raise InputError("losses", "they need the whole scene on one device.", "Use one.")
        self._waiting.append(step)

    def outcomes(self, wait: bool) -> list[Outcome]:
        wait = wait or not self._steps  # the first, so that there is a loss to show
        if self._waiting and (wait or len(self._waiting) >= STEPS_PER_RANK * self._group.size):
            with self._group.lock:
                self._group.select(self._number)  # for the photos
                steps, specs = self._waiting, [self._spec(step) for step in self._waiting]
            rounds = _in_rounds(specs)
            order, self._waiting = [index for together in rounds for index in together], []
            self._steps, self._rounds = self._steps + len(specs), self._rounds + len(rounds)
            rows = self._broadcast(messages.Train([specs[index] for index in order])).numpy()
            return [_outcome(steps[index], row) for index, row in zip(order, rows, strict=True)]
        return []

    def release(self) -> None:
        self._waiting = []

    def column(self, name: str) -> Tensor:
        return self._broadcast(messages.ReadColumn(name))

    def highest(self, score: Tensor, count: int) -> Tensor:
        """Chooses as `keep_most_opaque` does: scores that differ by under half a percent are tied,
        and the tie goes to the earlier page, and within a page to the higher score."""
        sizes = [size for report in self._reports for size in report.counts]
        keys = score.abs().view(torch.int32).long()
        for page, part in enumerate(keys.split(sizes)):
            part.copy_((part >> 15) << 40 | (len(sizes) - page) << 15 | part & 0x7FFF)
        return highest(keys.masked_fill_(score == 0, 0), count)

    def edit(self, edit: Edit) -> None:
        fields, rows = edit.to_rows(len(self))
        counts = [sum(report.counts) for report in self._reports]
        self._broadcast(messages.ApplyEdit(fields, counts), rows)

    def keep_most_opaque(self, count: int) -> None:
        self._broadcast(messages.Rebalance(count))

    def table(self) -> Pieces[Parameters]:
        return Pieces(len(self), self._fetched)

    def sample(self, details: dict[str, Any]) -> Gaussians:
        parts = list(self._fetched(max(1, len(self) // SAMPLE)))
        return _Sample(
            **vars(replace(Parameters.joined(parts).gaussians(), **details)), count=len(self)
        )

    def renderer(self, details: dict[str, Any], near_plane: float) -> Renderer:
        return self.renderer_of(self.sample(details), near_plane)

    def renderer_of(self, sample: Gaussians, near_plane: float) -> Renderer:
        return _ShardedRenderer(self, sample, self._group.worker.stages.backend, near_plane)

    def figures(self) -> dict[str, Any]:
        """Totals so far, for metrics.json and the benchmark."""
        reports = self._reports
        sent = sum((Counter(report.sent) for report in reports), self._group.control.sent)
        work = sum((Counter(report.work) for report in reports), Counter())
        work["most resident"] = max(report.work["most resident"] for report in reports)
        return {
            "gaussians": [sum(report.counts) for report in reports],
            "peak_memory_mb": [report.peak_memory_mb for report in reports],
            "bytes_sent": dict(sent),
            "work": {"steps": self._steps, "rounds": self._rounds, **work},
        }

    def _broadcast(self, message: messages.AnyMessage, rows: Tensor | None = None) -> Tensor:
        group = self._group
        with group.lock:
            group.select(self._number)
            try:
                return group.broadcast(message, rows)
            finally:  # a deferred Ctrl-C comes after the message has had its effect
                if isinstance(message, messages.REPORTED):
                    self._reports, self._partition = group.reports, group.worker.shard.partition

    def _fetched(self, stride: int = 1) -> Iterator[Parameters]:
        for rank, report in enumerate(self._reports):
            for page, count in enumerate(report.counts):
                for start in range(0, count, PIECE * stride):
                    order = messages.Fetch(
                        rank, page, start, min(count, start + PIECE * stride), stride
                    )
                    yield Parameters.from_rows(self._broadcast(order))

    def _spec(self, step: Step) -> messages.StepSpec:
        draw = messages.DrawSpec(
            messages.CameraSpec.of(step.target.camera), step.options, step.sh_degree
        )
        ranks = self._ranks_for(step.target.camera)
        number = self._photos.send(step.target, ranks)
        learning = step.ssim_weight, step.rates, step.statistics, step.gain, step.measure
        return messages.StepSpec(draw, ranks, number, step.background, *learning)

    def _ranks_for(self, camera: Camera) -> list[int]:
        """Those that own a Gaussian that may show, and those in whose space it may."""
        group, partition = self._group, self._partition
        if "consolidation" not in self._savings or not partition:
            return list(range(group.size))
        spaces, needed = np.array([partition.box_of(rank) for rank in range(group.size)]), set()
        for rank, report in enumerate(self._reports):
            bounds = np.array(report.bounds).reshape(-1, 1, 2, 3)
            overlaps = np.maximum(bounds, spaces)[:, :, 0], np.minimum(bounds, spaces)[:, :, 1]
            if (shown := may_show(camera, np.stack(overlaps, 2)).any(0)).any():
                needed |= {rank, *np.flatnonzero(shown).tolist()}
        return sorted(needed) or [0]


def _outcome(step: Step, row: np.ndarray) -> Outcome:
    found = CameraStats(step.target, row[2:]) if step.measure else None
    return Outcome(float(row[0]), int(row[1]), found)


def _in_rounds(specs: list[messages.StepSpec]) -> list[list[int]]:
    """By index. Each goes into the first round in which its ranks have nothing else to do."""
    rounds: list[tuple[set[int], list[int]]] = []
    for index, spec in enumerate(specs):
        free = next((entry for entry in rounds if entry[0].isdisjoint(spec.ranks)), None)
        if free is None:
            rounds.append(free := (set(), []))
        free[0].update(spec.ranks)
        free[1].append(index)
    return [together for _, together in rounds]


@dataclass(frozen=True, eq=False)
class _Sample(Gaussians):
    """Its tensors hold a few of the Gaussians, and its length is that of all."""

    count: int = 0

    def __len__(self) -> int:
        return self.count


class _ShardedRenderer(Renderer):
    """Draws what the ranks hold, whatever it is given."""

    local = False

    def __init__(
        self, model: ShardedModel, sample: Gaussians, backend: Backend, near_plane: float
    ) -> None:
        super().__init__(sample, backend, near_plane)
        self._model = model

    def _blend(
        self, splats: Splats | PackedSplats, view: Views, options: Options, background: Tensor
    ) -> Blended:
        (fx, _, cx), (_, fy, cy), _ = view.intrinsics[0].tolist()
        lens = messages.CameraSpec(
            view.viewmats[0].tolist(), (fx, fy, cx, cy), (view.width, view.height)
        )
        draw = messages.DrawSpec(lens, options, splats.sh_degree or 0)
        drawn = self._model._broadcast(messages.Draw(draw, background.tolist()))[None]
        return Blended(*torch.tensor_split(drawn, [len(background)], -1))
