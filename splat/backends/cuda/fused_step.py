"""A training step that is all CUDA kernels, and that the host never waits for.

Results come back a few steps late. A view that overflows its buffers halts the card's queue: that
step and those behind it change nothing. When the host hears of it, it grows the buffers and runs
them again, in order, so the outcome is as if there had always been room.
"""

from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....raster import rows as layout
from ....raster.cuda.device import Device, Family, Kernel, Readback, Replay
from ....raster.cuda.frame import (
    BOX_FIELDS,
    REPORT_BYTES,
    Capacity,
    Frame,
    Report,
)
from ....raster.cuda.kernel_table import Techniques, frame_kernels
from ....raster.cuda.recording import Recording, contiguous
from ....raster.cuda.source import source
from ....raster.cuda.structs import Projected
from .. import evidence
from ..losses import surface
from ..parameters import STATE_FIELDS, Parameters
from ..step import Evidence, Outcome, Step
from .families import STAGES, STEP, SURFACE_STEP
from .loss import COMPARE, TALLY, CudaLoss
from .photos import SHRINK, DevicePhotos, Photo
from .step_floats import StepFloats, floats_of
from .structs import FieldArray, TableJob, UpdateJob
from .surface import SURFACE_PASS, CudaSurface

# Enough to keep the card busy through the host's hiccups, and few enough to run again cheaply.
MAX_STEPS_IN_FLIGHT = 16
# For each multiprocessor: an H100's 132 took 1.69 ms for a step of a million Gaussians at 1080p.
PIXELS_PER_SECOND = 9.3e6


def rough_speed(card: Device) -> float:
    """In pixels a second."""
    return PIXELS_PER_SECOND * card.multiprocessors


def _table_kernels(family: Family) -> tuple[Kernel, Kernel]:
    code = source(Path(__file__).with_name("table.cu"), surface=family == SURFACE_STEP)
    return Kernel(code, "project_table", 128, family), Kernel(code, "update_table", 128, family)


_PLAIN_TABLE, _SURFACE_TABLE = _table_kernels(STEP), _table_kernels(SURFACE_STEP)
# The same code as the plain step's. The stages launch it in their own way, so it has its own check.
PROJECT_TABLE, UPDATE_TABLE = _table_kernels(STAGES)
TRAINING_KERNELS = (
    *(SHRINK, *_PLAIN_TABLE, COMPARE, TALLY, *_SURFACE_TABLE, SURFACE_PASS),
    *(PROJECT_TABLE, UPDATE_TABLE),
    *vars(frame_kernels(Techniques(), surface.CHANNELS)).values(),
)


class _InFlight(NamedTuple):
    table: Parameters
    step: Step
    results: Readback  # the frame's report, and then the evidence if the step measures

    def evidence(self) -> Evidence | None:
        if not self.step.measure:
            return None
        sums = np.frombuffer(self.results.wait(), np.float32, offset=REPORT_BYTES)
        return Evidence(self.step.target, sums)


class _Variant(NamedTuple):
    """All that a step's launches depend on, but for the tensors and floats of each replay."""

    table_shape: tuple[int, ...]  # of the values' blocks
    photo_shape: tuple[int, ...]
    masked: bool
    capacity: Capacity
    sh_degree: int
    statistics: bool
    measure: bool
    surface: bool


class _GaussianBuffers:
    def __init__(self, card: Device, padded: int) -> None:
        self.rows = card.empty(padded, layout.row_floats(3))
        self.boxes = card.empty(BOX_FIELDS, padded)
        self.sums = card.empty(*self.rows.shape).zero_()  # each update leaves them zero again


class _PictureBuffers:
    def __init__(self, card: Device, height: int, width: int, channels: int) -> None:
        self.loss = CudaLoss(card, height, width, channels)
        self.planes = card.empty(channels, height, width)
        self.image, self.v_image = self.planes.permute(1, 2, 0), self.loss.v_planes.permute(1, 2, 0)
        self.transmittance = card.empty(height, width, 1)
        self.surface = None
        if channels == surface.CHANNELS:
            self.surface = CudaSurface(card, self.planes, self.transmittance, self.loss.v_planes)


class CudaStepper:
    name = "cuda"

    def __init__(self, card: Device, techniques: Techniques | None = None) -> None:
        self.device, self.capacity = card.torch_device, Capacity()
        self.pixels_per_second = rough_speed(card)
        self._card, self._techniques = card, techniques or Techniques()
        self._halted = card.empty(1, dtype=torch.int32)
        self._evidence = card.empty(evidence.FLOATS)
        self._background: tuple[tuple[float, ...], Tensor] | None = None
        self.release()

    def start(self, table: Parameters, step: Step) -> None:
        if len(self._in_flight) >= MAX_STEPS_IN_FLIGHT:
            self._take_oldest()
        self._queue(table, step)

    def outcomes(self, wait: bool) -> list[Outcome]:
        while self._in_flight and (wait or self._in_flight[0].results.ready()):
            self._take_oldest()
        ended, self._outcomes = self._outcomes, []
        return ended

    def release(self) -> None:
        self._in_flight: deque[_InFlight] = deque()
        self._outcomes: list[Outcome] = []
        self._photos = DevicePhotos(self._card)
        self._gaussians = self._pictures = self._workspace = None
        self._replays: dict[_Variant, Replay] = {}
        self.capacity = Capacity()
        self._halted.zero_()

    def _take_oldest(self) -> None:
        report = Report.of(self._in_flight[0].results.wait())
        self.capacity = self.capacity.holding(report)
        if not report.overflowed:
            found = self._in_flight.popleft().evidence()
            self._outcomes.append(Outcome(report.loss, report.rejected, found))
            return
        halted, self._in_flight = self._in_flight, deque()
        self._halted.zero_()
        for table, step, *_ in halted:
            self._queue(table, step)

    def _queue(self, table: Parameters, step: Step) -> None:
        photo, floats = self._photos.get(step.target), floats_of(step)
        variant = _Variant(
            table_shape=table.values.blocks.shape,
            photo_shape=photo.pixels.shape,
            masked=photo.mask is not None,
            capacity=self.capacity,
            sh_degree=step.sh_degree,
            statistics=step.statistics,
            measure=step.measure,
            surface=step.surface is not None,
        )
        replay = self._replays.get(variant) or self._record(variant, floats)
        background = self._wide_background(floats.background) if variant.surface else None
        tensors = self._workspace, table.values.blocks, table.state.blocks, *photo, background
        self._in_flight.append(_InFlight(table, step, replay(tensors, floats)))

    def _record(self, variant: _Variant, example: StepFloats[tuple[float, ...]]) -> Replay:
        """Only the lengths of the `example` matter."""
        launch, (height, width, _) = Recording(), variant.photo_shape
        values, state = launch.tensor(), launch.tensor()
        pixels, mask = launch.tensor(contiguous(*variant.photo_shape)), launch.tensor()
        wide_background = launch.tensor()
        floats = StepFloats(*(launch.floats(len(group)) for group in example))

        photo = Photo(pixels, mask if variant.masked else None)
        channels, (project, update), background = 3, _PLAIN_TABLE, floats.background
        if variant.surface:
            channels, (project, update) = surface.CHANNELS, _SURFACE_TABLE
            background = wide_background
        blocks, value_fields, _ = variant.table_shape
        gaussians, pictures = self._buffers(blocks * layout.BLOCK, (height, width, channels))
        shape = pictures.image.shape
        frame = Frame(launch, self._techniques, shape, variant.capacity, True, self._halted)
        loss, rejected = frame.trainer_fields()
        sums = pose = None
        if variant.measure:
            sums, pose = self._evidence, self._evidence[evidence.POSE]
            launch.clear(sums)

        table_job = TableJob(
            values=FieldArray(blocks=values, fields=value_fields),
            projected=Projected.of(gaussians.rows, gaussians.boxes),
            camera=floats.camera,
            sh_degree=variant.sh_degree,
        )
        update_job = UpdateJob(
            table=table_job,
            state=FieldArray(blocks=state, fields=STATE_FIELDS),
            sums=gaussians.sums,
            rejected=rejected,
            pose_sums=pose,
            rates=floats.rates,
            statistics=variant.statistics,
            surface=floats.surface,
        )
        launch(project, project.blocks_for(len(gaussians.rows)), table_job)
        frame.bin(launch, gaussians.rows, gaussians.boxes)
        frame.sort(launch)
        frame.blend(launch, background, (pictures.image, pictures.transmittance))
        pictures.loss.run(launch, pictures.planes, photo, floats, loss, sums)
        v_transmittance = None
        if pictures.surface:
            pictures.surface.run(launch, photo.mask, floats)
            v_transmittance = pictures.surface.v_transmittance
        frame.blend_backward(
            launch, pictures.v_image, v_transmittance, variant.statistics, gaussians.sums
        )
        launch(update, update.blocks_for(len(gaussians.rows)), update_job)
        frame.report(launch)
        if sums is not None:
            launch.read_back(sums, sums.nbytes)

        if self._workspace is None or len(self._workspace) < launch.workspace_words:
            self._workspace = None
            self._workspace = self._card.empty(launch.workspace_words, dtype=torch.int32)
        self._replays[variant] = self._card.prepare(launch.commands)
        return self._replays[variant]

    def _buffers(
        self, padded: int, shape: tuple[int, int, int]
    ) -> tuple[_GaussianBuffers, _PictureBuffers]:
        """Each is let go before its replacement is made, with the replays that point into it. torch
        keeps memory that queued kernels still use from being touched, since all share a stream."""
        if not (self._gaussians and len(self._gaussians.rows) == padded):
            self._gaussians, self._replays = None, {}
            self._gaussians = _GaussianBuffers(self._card, padded)
        if not (self._pictures and self._pictures.image.shape == shape):
            self._pictures, self._replays = None, {}
            self._pictures = _PictureBuffers(self._card, *shape)
        return self._gaussians, self._pictures

    def _wide_background(self, color: tuple[float, ...]) -> Tensor:
        """The surface's channels lie over zeros, and a struct has room for three floats only."""
        if self._background is None or self._background[0] != color:
            padded = np.pad(color, (0, surface.CHANNELS - 3)).astype(np.float32)
            self._background = color, self._card.upload(padded)
        return self._background[1]
