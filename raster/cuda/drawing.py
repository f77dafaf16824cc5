"""The recordings that draw one view, each made once for every shape and capacity."""

import functools
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import torch
from torch import Tensor

from .. import rows as layout
from ..records import Footprints
from . import structs
from .arguments import Array
from .device import Device, Readback, Replay
from .frame import BOX_FIELDS, Capacity, Frame, Report
from .kernel_table import COLLECT, Techniques, projection_kernel
from .recording import Layout, Recording, contiguous

RECORDINGS_KEPT = 256  # they hold none of the card's memory
# A view's buffers are sized for the fullest of this many views before it, with this headroom. One
# that overflows them pays for its projection and its count of entries twice.
RECENT_VIEWS, VIEW_HEADROOM = 16, 1.05


@dataclass(frozen=True)
class RecordedFrame:
    recording: Recording
    frame: Frame
    replay: Replay
    backward: dict["Backward", Replay] = field(default_factory=dict)


class Blend(NamedTuple):
    """Blends projected rows. Tensors: rows, boxes, background, image, transmittance and `halted`.
    Floats: the cell, if it is clipped."""

    rows: Layout
    image: Layout
    transmittance: Layout
    differentiable: bool
    clipped: bool

    def record(self, launch: Recording, techniques: Techniques, capacity: Capacity) -> Frame:
        rows, boxes, background = launch.tensor(self.rows), launch.tensor(), launch.tensor()
        pictures = launch.tensor(self.image), launch.tensor(self.transmittance)
        cell = launch.floats(structs.CELL_FLOATS) if self.clipped else None
        shape, halted = pictures[0].shape, launch.tensor()
        frame = Frame(launch, techniques, shape, capacity, self.differentiable, halted, cell)
        _list_tiles(launch, frame, rows, boxes)
        frame.blend(launch, background, pictures)
        return frame


class Backward(NamedTuple):
    """Follows a Blend. Tensors: those of the Blend, and then the gradients of the image, the
    transmittance and the rows."""

    v_image: Layout
    v_transmittance: Layout | None
    absgrad: bool
    moments: bool

    def record(self, launch: Recording, frame: Frame, rows: Layout) -> None:
        v_image, by_light = launch.tensor(self.v_image), launch.tensor(self.v_transmittance)
        v_pictures = v_image, by_light if self.v_transmittance else None
        v_rows = launch.tensor(rows)
        launch.clear(v_rows)
        frame.blend_backward(launch, *v_pictures, self.absgrad, v_rows)
        if not self.moments:
            job = structs.CollectJob(projected=frame.projected, v_rows=v_rows)
            launch(COLLECT, COLLECT.blocks_for(v_rows.shape[0]), job)


class Medians(NamedTuple):
    """Finds each pixel's median Gaussian. Tensors: rows, boxes and the result."""

    rows: Layout
    size: tuple[int, ...]  # height and width

    def record(self, launch: Recording, techniques: Techniques, capacity: Capacity) -> Frame:
        rows, boxes, gaussians = launch.tensor(self.rows), launch.tensor(), launch.tensor()
        frame = Frame(launch, techniques, (*self.size, 1), capacity)
        _list_tiles(launch, frame, rows, boxes)
        frame.find_medians(launch, gaussians)
        return frame


class Draw(NamedTuple):
    """Projects and blends, with no gradient to follow. Tensors: means, quats, scales, opacities,
    harmonics, viewmat, intrinsics, the five footprints, background, image and alpha. Floats: the
    camera's constants."""

    gaussians: int
    harmonics: int  # that each Gaussian has
    sh_degree: int
    shape: tuple[int, int, int]  # of the image

    def record(self, launch: Recording, techniques: Techniques, capacity: Capacity) -> Frame:
        gaussians = structs.GaussianArrays.of([launch.tensor() for _ in range(5)])
        viewpoint = structs.Viewpoint(
            viewmat=launch.tensor(),
            intrinsics=launch.tensor(),
            constants=launch.floats(len(structs.CAMERA_CONSTANTS)),
        )
        footprints = structs.Footprints(
            **{field.name: launch.tensor() for field in fields(Footprints)}
        )
        background = launch.tensor()
        image = launch.tensor(contiguous(*self.shape))
        alpha = launch.tensor(contiguous(*self.shape[:2], 1))

        padded = layout.round_up(self.gaussians)
        rows = launch.empty(padded, layout.row_floats(self.shape[2]))
        boxes = launch.empty(BOX_FIELDS, padded)
        kernel = projection_kernel("project", self.sh_degree)
        inputs = structs.ProjectJob(
            gaussians=gaussians,
            viewpoint=viewpoint,
            projected=structs.Projected.of(rows, boxes),
            count=self.gaussians,
            sh_stride=3 * self.harmonics,
        )
        job = structs.ProjectForwardJob(inputs=inputs, footprints=footprints)
        launch(kernel, kernel.blocks_for(padded), job)
        frame = Frame(launch, techniques, self.shape, capacity)
        _list_tiles(launch, frame, rows, boxes)
        frame.blend(launch, background, (image, alpha), alpha=True)
        return frame


Work = Blend | Medians | Draw


def _list_tiles(launch: Recording, frame: Frame, rows: Array, boxes: Array) -> None:
    """The report leaves as soon as it can, so the host goes on while the card sorts and blends."""
    frame.bin(launch, rows, boxes)
    frame.report(launch)
    frame.sort(launch)


class FrameRunner:
    """Runs frames in working memory of the size that recent views needed."""

    def __init__(self, card: Device, techniques: Techniques, first: Capacity) -> None:
        """`first` is tried for a picture or a scene of a new size."""

        def recorded(work: Work, capacity: Capacity) -> RecordedFrame:
            recording = Recording()
            frame = work.record(recording, techniques, capacity)
            return RecordedFrame(recording, frame, card.prepare(recording.commands))

        def recent_needs(*kind: object) -> deque[Capacity]:
            return deque(maxlen=RECENT_VIEWS)

        self._card, self._first = card, first
        self._recorded = functools.lru_cache(RECORDINGS_KEPT)(recorded)
        self._recent_needs = functools.lru_cache(RECORDINGS_KEPT)(recent_needs)

    def run(
        self,
        work: Work,
        gaussians: int,
        size: tuple[int, ...],
        tensors: Sequence[Tensor | None],
        floats: Sequence[Sequence[float]] = (),
    ) -> tuple[RecordedFrame, Tensor]:
        """Returns what it ran, and the workspace. It waits only for the count of entries."""
        needs = self._recent_needs(size, gaussians.bit_length())
        recent = tuple(needs)  # another thread may be adding to it
        capacity = Capacity._make(map(max, zip(*recent, strict=True))) if recent else self._first
        while True:
            recorded, workspace, readback = self.queue(work, capacity, tensors, floats)
            report = Report.of(readback.wait())
            capacity = Capacity.needed_by(report, VIEW_HEADROOM)
            if not report.overflowed:
                needs.append(capacity)
                return recorded, workspace
            del workspace  # before a larger one is made

    def queue(
        self,
        work: Work,
        capacity: Capacity,
        tensors: Sequence[Tensor | None],
        floats: Sequence[Sequence[float]],
    ) -> tuple[RecordedFrame, Tensor, Readback]:
        """Runs it once, whether or not it fits."""
        recorded = self._recorded(work, capacity)
        workspace = self._card.empty(recorded.recording.workspace_words, dtype=torch.int32)
        return recorded, workspace, recorded.replay((workspace, *tensors), floats)
