"""A training step that is all native kernels. It runs no torch operation, whose idle threads would
spin on the cores that the kernels need."""

import time
import timeit
from collections.abc import Callable
from functools import cache, partial
from typing import TypeVar

import numpy as np
import torch

from ....raster import rows as layout
from ....raster.cpu._native import Frame, Machine
from ....raster.cpu.machine import default_machine, make_machine
from ...datasets.capture import View
from .. import evidence
from ..losses import surface
from ..parameters import Parameters
from ..step import Evidence, ImmediateStepper, Outcome, Step
from ..targets import ShrunkViews
from . import _native

# Processors differ fivefold, and the loss is a fair sample of a step: about this share of it.
LOSS_SHARE = 0.13
SAMPLE_SIDE, SAMPLE_ROUNDS = 128, 3

Result = TypeVar("Result")


def rough_speed(machine: Machine) -> float:
    """In pixels a second."""
    return _speed_of_a_thread(machine.isa.name) * machine.threads**0.8


@cache
def _speed_of_a_thread(instruction_set: str) -> float:
    planes = np.zeros((2, 3, SAMPLE_SIDE, SAMPLE_SIDE), np.float32)
    photo = np.zeros((SAMPLE_SIDE, SAMPLE_SIDE, 3), np.uint8), None, np.zeros(3, np.float32)
    loss = partial(_native.loss, make_machine(instruction_set, 1), planes[0], *photo, 0, planes[1])
    return LOSS_SHARE * SAMPLE_SIDE**2 / min(timeit.repeat(loss, repeat=SAMPLE_ROUNDS, number=1))


def compare(
    machine: Machine,
    planes: np.ndarray,
    view: View,
    step: Step,
    v_planes: np.ndarray,
    sums: np.ndarray | None,
) -> float:
    """The loss of a picture [3, H, W]. Writes its gradient, and adds its tally to `sums`."""
    photo = view.pixels, view.mask, np.array(step.photo_background, np.float32)
    exposure = np.array(step.exposure, np.float32)
    if sums is not None:
        stride = evidence.grid_stride(step.target.camera.width, step.target.camera.height)
        _native.tally(planes, *photo, exposure, stride, sums[evidence.TALLY])
    return _native.loss(machine, planes, *photo, step.ssim_weight, v_planes, exposure)


class CpuStepper(ImmediateStepper):
    name = "cpu"
    device = torch.device("cpu")

    def __init__(self, machine: Machine | None = None) -> None:
        super().__init__()
        self._views = ShrunkViews()
        self.machine = machine or default_machine()
        self.frame = Frame(self.machine)
        self.pixels_per_second = rough_speed(self.machine)
        self.stage_seconds: dict[str, float] = {}  # of the latest step
        self._buffers: dict[str, np.ndarray] = {}

    def run(self, table: Parameters, step: Step) -> Outcome:
        run, frame, view = self._timed, self.frame, self._views.get(step.target)
        width, height = view.camera.width, view.camera.height
        values, state = table.values.blocks.numpy(), table.state.blocks.numpy()
        padded = len(values) * layout.BLOCK
        rows = self._buffer("rows", padded, layout.row_floats(3))
        reach = self._buffer("reach", 2, padded)
        channels = surface.CHANNELS if step.surface else 3
        planes = self._buffer("planes", channels, height, width)
        v_planes = self._buffer("v_planes", channels, height, width)
        image, v_image = planes.transpose(1, 2, 0), v_planes.transpose(1, 2, 0)
        transmittance = self._buffer("transmittance", height, width, 1)
        background = np.array(step.background + (0,) * (channels - 3), np.float32)
        rates = np.array(step.rates, np.float32)
        lens = step.target.camera.floats(step.options)
        projection = values, step.sh_degree, lens, rows, reach
        sums = np.zeros(evidence.FLOATS, np.float32) if step.measure else None
        learning = state, rates, step.statistics, None if sums is None else sums[evidence.POSE]

        run("project", _native.project, self.machine, *projection, bool(step.surface))
        run("bin", frame.bin, rows, reach, width, height)
        run("sort", frame.sort)
        run("blend", frame.blend, rows, reach, background, image, transmittance)
        loss = run("loss", compare, self.machine, planes[:3], view, step, v_planes[:3], sums)
        v_transmittance = weights = None
        if step.surface:
            v_transmittance = self._buffer("v_transmittance", height, width, 1)
            scratch = self._buffer("scratch", surface.SCRATCH_PLANES, height + 2, width + 2)
            scratch[:, [0, -1]] = scratch[:, :, [0, -1]] = 0
            arrays = planes, transmittance, view.mask, v_planes, v_transmittance, scratch
            weights = np.array(step.surface, np.float32)
            run("surface", _native.surface_gradient, self.machine, *arrays, lens, weights)
        pictures = image, transmittance, v_image, v_transmittance
        run("blend backward", frame.blend_backward, rows, reach, *pictures, step.statistics)
        rejected = run("update", _native.update, frame, *projection, *learning, weights)
        return Outcome(loss, rejected, None if sums is None else Evidence(step.target, sums))

    def release(self) -> None:
        super().release()
        self.frame, self._buffers, self._views = Frame(self.machine), {}, ShrunkViews()

    def _timed(self, stage: str, kernel: Callable[..., Result], *arguments: object) -> Result:
        start = time.perf_counter()
        result = kernel(*arguments)
        self.stage_seconds[stage] = time.perf_counter() - start
        return result

    def _buffer(self, name: str, *shape: int) -> np.ndarray:
        buffer = self._buffers.get(name)
        if buffer is None or buffer.shape != shape:
            aligned = torch.empty(shape, dtype=torch.float32, device="cpu")  # unlike numpy's
            buffer = self._buffers[name] = aligned.numpy()
        return buffer
