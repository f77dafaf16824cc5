"""The CPU's back end of the video codec."""

import math
import weakref
import zlib
from collections import deque
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ...raster.cpu._native import Machine
from ...raster.cpu.machine import default_machine
from ..cpu import _native
from .backend import Job

CACHE_LINE, HUGE_PAGES_FROM = 64, 4 << 20  # bytes
MOST_SPARES = 5  # the tensors of one frame


class CpuVideo:
    device = torch.device("cpu")
    holds_values = False

    def __init__(self, machine: Machine | None = None) -> None:
        self._machine = machine or default_machine()
        self._spares: deque[np.ndarray] = deque(maxlen=MOST_SPARES)

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Allocates a tensor. Large ones come from numpy, which asks for huge pages."""
        size = math.prod(shape) * dtype.itemsize
        if size < HUGE_PAGES_FROM:
            return torch.empty(shape, dtype=dtype, device=self.device)
        return torch.from_numpy(_aligned(size)).view(dtype).view(shape)

    def result(self, *shape: int) -> Tensor:
        """Allocates a tensor, reusing the memory of an earlier one that nothing refers to any more.

        The system zeroes new memory first, which takes a tenth of a frame's time.
        """
        size = math.prod(shape) * torch.float32.itemsize
        if size < HUGE_PAGES_FROM:
            return self.empty(*shape)
        memory = self._take_spare(size)
        lent = memory[:]  # it lives as long as the tensor's storage does
        weakref.finalize(lent, self._spares.append, memory).atexit = False
        return torch.from_numpy(lent).view(torch.float32).view(shape)

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array)

    def host_bytes(self, size: int) -> Tensor:
        return self.empty(size, dtype=torch.uint8)

    def to_device(self, data: Tensor) -> Tensor:
        return data

    def to_host(self, data: Tensor) -> np.ndarray:
        return data.numpy()

    def checksum(self, data: Tensor, before: int = 0) -> Callable[[], int]:
        return lambda: zlib.crc32(data.numpy().data, before)

    def order(self, job: Job) -> None:
        _native.order_frame(self._machine, job.struct().data)

    def model(self, job: Job) -> None:
        _native.model_frame(self._machine, job.struct().data)

    def write(self, job: Job) -> None:
        _native.write_frame(self._machine, job.struct().data)

    def pack(self, job: Job) -> None:
        _native.pack_frame(self._machine, job.struct().data)

    def read(self, job: Job) -> None:
        _native.read_frame(self._machine, job.struct().data)

    def _take_spare(self, size: int) -> np.ndarray:
        for _ in range(len(self._spares)):  # any thread may add one meanwhile
            if len(memory := self._spares.popleft()) == size:
                return memory
            self._spares.append(memory)
        self._spares.clear()  # the count has changed
        return _aligned(size)


def _aligned(size: int) -> np.ndarray:
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size]
