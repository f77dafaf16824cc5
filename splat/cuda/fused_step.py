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

from ...raster import rows as layout
from ...raster.cuda.catalogue import Techniques, frame_kernels
from ...raster.cuda.device import Device, Family, Kernel, Readback, Struct
from ...raster.cuda.frame import BOX_FIELDS, Capacity, Frame, Report, projected_struct
from ...raster.cuda.source import source
from ..training import evidence, surface
from ..training.step import Evidence, Outcome, Step
from ..training.table import Table
from .families import STAGES, STEP, SURFACE_STEP
from .loss import COMPARE, LOSS_GRADIENT, TALLY, CudaLoss
from .photos import SHRINK, DevicePhotos
from .surface import SURFACE_PASS, CudaSurface, weights_of

# Enough to keep the card busy through the host's hiccups, and few enough to run again cheaply.
MAX_STEPS_IN_FLIGHT = 16


def _table_kernels(family: Family) -> tuple[Kernel, Kernel]:
    code = source(Path(__file__).with_name("table.cu"), surface=family == SURFACE_STEP)
    return Kernel(code, "project_table", 128, family), Kernel(code, "update_table", 128, family)


_PLAIN_TABLE, _SURFACE_TABLE = _table_kernels(STEP), _table_kernels(SURFACE_STEP)
# The same code as the plain step's. The stages launch it in their own way, so it has its own check.
PROJECT_TABLE, UPDATE_TABLE = _table_kernels(STAGES)
TRAINING_KERNELS = (
    *(SHRINK, *_PLAIN_TABLE, COMPARE, LOSS_GRADIENT, TALLY, *_SURFACE_TABLE, SURFACE_PASS),
    *(PROJECT_TABLE, UPDATE_TABLE),
    *vars(frame_kernels(Techniques(), surface.CHANNELS)).values(),
)


class _InFlight(NamedTuple):
    table: Table
    step: Step
    report: Readback
    sums: Readback | None  # queued before the report, so it never has to be waited for

    def evidence(self) -> Evidence | None:
        if self.sums is None:
            return None
        return Evidence(self.step.target, np.frombuffer(self.sums.wait(), np.float32))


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
    pixels_per_second = 5e8  # an order of magnitude, not a measurement

    def __init__(self, card: Device, techniques: Techniques | None = None) -> None:
        self.device, self.capacity = card.torch_device, Capacity()
        self._card, self._techniques = card, techniques or Techniques()
        self._halted = card.empty(1, dtype=torch.int32)
        self._evidence = card.empty(evidence.FLOATS)
        self._pose_sums = self._evidence[evidence.POSE]
        self.release()

    def start(self, table: Table, step: Step) -> None:
        if len(self._in_flight) >= MAX_STEPS_IN_FLIGHT:
            self._take_oldest()
        self._queue(table, step)

    def outcomes(self, wait: bool) -> list[Outcome]:
        while self._in_flight and (wait or self._in_flight[0].report.ready()):
            self._take_oldest()
        ended, self._outcomes = self._outcomes, []
        return ended

    def release(self) -> None:
        self._in_flight: deque[_InFlight] = deque()
        self._outcomes: list[Outcome] = []
        self._photos = DevicePhotos(self._card)
        self._gaussians = self._pictures = self._frame = None
        self.capacity = Capacity()
        self._halted.zero_()

    def _take_oldest(self) -> None:
        report = Report.of(self._in_flight[0].report)
        self.capacity = self.capacity.holding(report)
        if not report.overflowed:
            found = self._in_flight.popleft().evidence()
            self._outcomes.append(Outcome(report.loss, report.rejected, found))
            return
        halted, self._in_flight = self._in_flight, deque()
        self._halted.zero_()
        for table, step, *_ in halted:
            self._queue(table, step)

    def _queue(self, table: Table, step: Step) -> None:
        camera, background = step.target.camera, np.array(step.background)
        channels, (project, update) = 3, _PLAIN_TABLE
        if step.surface:
            channels, (project, update) = surface.CHANNELS, _SURFACE_TABLE
            background = self._card.upload(np.pad(background, (0, channels - 3)).astype(np.float32))
        gaussians, pictures, frame = self._buffers(table, (camera.height, camera.width, channels))
        values, state = (Struct(c.blocks, c.blocks.shape[1]) for c in (table.values, table.state))
        loss, rejected = frame.trainer_fields()
        projected = projected_struct(gaussians.rows, gaussians.boxes)
        table_job = Struct(values, projected, camera.floats(step.options), step.sh_degree)
        rates, blocks = np.array(step.rates), project.blocks_for(len(gaussians.rows))
        sums, pose = (self._evidence.zero_(), self._pose_sums) if step.measure else (None, None)
        learning = gaussians.sums, rejected, pose, rates, step.statistics, weights_of(step)
        update_job = Struct(table_job, state, *learning)
        with self._card.launching() as launch:
            photo = self._photos.get(launch, step.target)
            launch(project, blocks, table_job)
            frame.bin(launch, gaussians.rows, gaussians.boxes)
            frame.sort(launch)
            frame.blend(launch, background, (pictures.image, pictures.transmittance), True)
            pictures.loss.run(launch, pictures.planes, photo, step, loss, sums)
            v_transmittance = None
            if pictures.surface:
                pictures.surface.run(launch, photo.mask, step)
                v_transmittance = pictures.surface.v_transmittance
            frame.blend_backward(
                launch, pictures.v_image, v_transmittance, step.statistics, gaussians.sums
            )
            launch(update, blocks, update_job)
        measured = None if sums is None else self._card.read_back(sums, sums.nbytes)
        self._in_flight.append(_InFlight(table, step, frame.report(), measured))

    def _buffers(
        self, table: Table, shape: tuple[int, int, int]
    ) -> tuple[_GaussianBuffers, _PictureBuffers, Frame]:
        """Each is let go before its replacement is made. torch keeps memory that queued kernels
        still use from being touched until they are done, since all share one stream."""
        padded = len(table.values.blocks) * layout.BLOCK
        if not (self._gaussians and len(self._gaussians.rows) == padded):
            self._gaussians = self._frame = None
            self._gaussians = _GaussianBuffers(self._card, padded)
        if not (self._pictures and self._pictures.image.shape == shape):
            self._pictures = self._frame = None
            self._pictures = _PictureBuffers(self._card, *shape)
        if not (self._frame and self._frame.capacity == self.capacity):
            self._frame = None
            self._frame = Frame(self._card, self._techniques, shape, self.capacity, self._halted)
        return self._gaussians, self._pictures, self._frame
