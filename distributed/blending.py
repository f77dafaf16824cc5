"""Blending a rank's pool of Gaussians, and keeping the backward pass's sums, on each back end."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from ..raster.cpu._native import Frame
from ..raster.cpu.kernels import CpuKernels
from ..raster.cuda.frame import Capacity, Report
from ..raster.cuda.kernels import CudaKernels
from ..raster.exchange import Empty, Pool
from ..raster.native import Kernels
from ..splat.backends.backend import Sums
from ..splat.backends.step import Planes

# What a CPU's training step spends on each of a rank's Gaussians, on each entry of a macro-tile,
# and on each pair of a Gaussian and a pixel, in about half nanoseconds. Only their ratios matter.
GAUSSIAN_COST, ENTRY_COST, PAIR_COST = 10, 300, 3
USUAL_PAIRS = 200  # for an entry on a card, which does not count them


@dataclass
class Needs:
    """The room that a rank's views have needed so far, with some to spare."""

    routes: int = 0  # Gaussians that go to any one rank
    halo: int = 0  # Gaussians that come from all
    frame: Capacity = field(default_factory=Capacity)  # on a card


class Blend(NamedTuple):
    pool: Pool
    cell: np.ndarray | None  # `rows.cell_floats`, or None for all of space
    background: Tensor | None
    out: Planes
    differentiable: bool


class Blender(Protocol):
    """It holds one view at a time."""

    def forward(self, blend: Blend, halted: Tensor, may_wait: bool) -> Callable[[], int]:
        """Unless it `may_wait`, a view that lacks room sets `halted`. It returns a function that
        gives the view's cost, which may wait."""
        ...

    def backward(self, gradient: Planes, absgrad: bool) -> None: ...

    def read_halo_sums(self, out: Tensor) -> None: ...

    def add_sums(self, gaussians: Tensor, sums: Tensor) -> None: ...

    def sums(self, first: int, count: int) -> Sums | None:
        """Returns what Adam takes, or None if it is known that they are all zero."""
        ...

    def row_gradients(self) -> Tensor:
        """Returns the sums as the gradient of the pool's rows, in the place of `sums`."""
        ...


def make_blender(kernels: Kernels, empty: Empty, needs: Needs) -> Blender:
    if isinstance(kernels, CudaKernels):
        return _CudaBlender(kernels, empty, needs)
    assert isinstance(kernels, CpuKernels)
    return _CpuBlender(kernels, empty)


class _CpuBlender:
    """The sums stay in the frame, by tile, which saves a pass over a row for every Gaussian."""

    def __init__(self, kernels: CpuKernels, empty: Empty) -> None:
        self._frame, self._empty = Frame(kernels.machine), empty

    def forward(self, blend: Blend, halted: Tensor, may_wait: bool) -> Callable[[], int]:
        pool, frame, (channels, height, width) = blend.pool, self._frame, blend.out.channels.shape
        self._own, self._projected = pool.own, (pool.rows.numpy(), pool.boxes.numpy())
        self._picture = blend.out.arrays()
        given = blend.background
        background = np.zeros(channels, np.float32) if given is None else given.numpy()
        frame.clip(blend.cell)
        frame.bin(*self._projected, width, height)
        frame.sort()
        frame.blend(*self._projected, background, *self._picture)
        counts = frame.counts(every=16)
        cost = GAUSSIAN_COST * pool.own + ENTRY_COST * counts.entries + PAIR_COST * counts.pairs
        return lambda: cost

    def backward(self, gradient: Planes, absgrad: bool) -> None:
        self._frame.blend_backward(*self._projected, *self._picture, *gradient.arrays(), absgrad)

    def read_halo_sums(self, out: Tensor) -> None:
        self._frame.read_sums(self._own, out.numpy())

    def add_sums(self, gaussians: Tensor, sums: Tensor) -> None:
        self._frame.add_sums(gaussians.numpy(), sums.numpy())

    def sums(self, first: int, count: int) -> Sums | None:
        return (self._frame, first) if self._frame.has_sums(first, count) else None

    def row_gradients(self) -> Tensor:
        v_rows = self._empty("sums", *self._projected[0].shape)
        self._frame.collect(*self._projected, v_rows.numpy(), False)
        return v_rows


class _CudaBlender:
    def __init__(self, kernels: CudaKernels, empty: Empty, needs: Needs) -> None:
        self._kernels, self._empty, self._needs = kernels, empty, needs

    def forward(self, blend: Blend, halted: Tensor, may_wait: bool) -> Callable[[], int]:
        self._pool, out = blend.pool, blend.out
        assert out.transmittance is not None
        given = blend.pool.rows, blend.pool.boxes, blend.background, (out.image, out.transmittance)
        own = blend.pool.own
        while True:
            self._view = None  # frees its workspace first
            self._view, readback = self._kernels.queue_blend(
                *given, blend.differentiable, blend.cell, self._needs.frame, halted
            )
            if not may_wait or not self._learn(readback.wait()).overflowed:
                break
            halted.zero_()

        def cost() -> int:
            entries = self._learn(readback.wait()).entries
            return GAUSSIAN_COST * own + (ENTRY_COST + PAIR_COST * USUAL_PAIRS) * entries

        return cost

    def backward(self, gradient: Planes, absgrad: bool) -> None:
        assert self._view
        self._sums = self._empty("sums", *self._pool.rows.shape)
        self._view.backward(gradient.image, gradient.transmittance, absgrad, self._sums, True)

    def read_halo_sums(self, out: Tensor) -> None:
        out.copy_(self._sums[self._pool.own :][: len(out), : out.shape[1]])

    def add_sums(self, gaussians: Tensor, sums: Tensor) -> None:
        self._sums[:, : sums.shape[1]].index_add_(0, gaussians, sums)

    def sums(self, first: int, count: int) -> Sums:
        return self._sums[first : first + count]

    def row_gradients(self) -> Tensor:
        self._kernels.collect(self._pool.rows, self._pool.boxes, self._sums)
        return self._sums

    def _learn(self, data: bytes) -> Report:
        self._needs.frame = self._needs.frame.holding(report := Report.of(data))
        return report
