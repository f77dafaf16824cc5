"""A sharded scene as rank 0 sees it: the trainer's `Model`, and its renderer."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..raster.packed import PackedSplats
from ..raster.records import Blended, Options, Splats, Views
from ..splat.backends.backend import Backend
from ..splat.backends.parameters import Parameters
from ..splat.backends.step import Loss, Outcome, Step, Target
from ..splat.camera import Camera
from ..splat.datasets.capture import View
from ..splat.gaussians import Gaussians
from ..splat.rendering.renderer import Renderer
from ..splat.scene import PIECE, InPieces, Pieces, Scene
from ..splat.train.checkpoint import StoredParameters
from ..splat.train.densify.edit import Edit, highest
from ..splat.train.settings import MAX_GAUSSIANS
from . import messages
from .bounds import may_show
from .checkpoint import read_in_parallel, write_in_parallel
from .partition import Partition
from .photos import PhotoSender
from .plan import STEPS_PER_RANK, check_room
from .process_group import ProcessGroup
from .worker import CustomLosses, outcome_of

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
        self._photos = PhotoSender(group.size, group.send_photo)
        self._steps = self._rounds = 0
        self._reports: list[messages.Report] = []
        self._partition: Partition | None = None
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
                begun, self._photos = True, PhotoSender(group.size, group.send_photo)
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
            self._broadcast(messages.Rebalance())

    def start(self, step: Step, losses: Sequence[Loss] = ()) -> None:
        """Steps wait to be sent as a batch. One with custom losses runs now, since it may raise."""
        if not losses:
            self._waiting.append(step)
            return
        self._run_waiting()
        self._waiting = [step]
        self._run_waiting(CustomLosses(losses, step.target.view))

    def outcomes(self, wait: bool) -> list[Outcome]:
        # The first step runs alone, so that there is a loss to show.
        if wait or not self._steps or len(self._waiting) >= STEPS_PER_RANK * self._group.size:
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
        work = sum((Counter(report.work) for report in reports), Counter())
        work["most resident"] = max(report.work["most resident"] for report in reports)
        return {
            "gaussians": [sum(report.counts) for report in reports],
            "peak_memory_mb": [report.peak_memory_mb for report in reports],
            "bytes_sent": dict(sent),
            "work": {"steps": self._steps, "rounds": self._rounds, **work},
        }

    def _broadcast(self, message: messages.AnyMessage, local: object = None) -> Tensor:
        group = self._group
        with group.working_on(self._number):
            result = group.broadcast(message, local)
            if isinstance(message, messages.REPORTED):
                self._reports, self._partition = group.reports, group.worker.shard.partition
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
            specs = [self._spec(step, custom is not None) for step in steps]
            rounds = _in_rounds(specs)
            order = [index for together in rounds for index in together]
            self._steps, self._rounds = self._steps + len(specs), self._rounds + len(rounds)
            rows = self._broadcast(messages.Train([specs[index] for index in order]), custom)
            if custom and custom.error:
                raise custom.error
            for index, row in zip(order, rows.numpy(), strict=True):
                self._outcomes.append(outcome_of(steps[index], row))

    def _spec(self, step: Step, custom_losses: bool) -> messages.StepSpec:
        """Sends the step's photo to the ranks that take part, and returns the rest of the step."""
        camera = step.target.camera
        ranks = sorted({*self._ranks_for(camera), *[0] * custom_losses})
        photo, blank = self._photos.send(step.target, ranks), View("", Path(), camera, np.empty(0))
        step = replace(step, target=Target(blank, camera))
        return messages.StepSpec(step, photo, ranks, custom_losses)

    def _ranks_for(self, camera: Camera) -> list[int]:
        """Returns the ranks that own a Gaussian that may show, and those in whose cells it may."""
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


def _in_rounds(specs: list[messages.StepSpec]) -> list[list[int]]:
    """Groups the steps' indices into rounds. Each joins the first in which its ranks are free."""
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
