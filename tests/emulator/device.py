"""The emulator as a device for the shipped host code."""

import ctypes
import time
from contextlib import nullcontext

import torch

from tilesplat.raster.cuda.device import Struct

from . import build


class KernelError(Exception):
    pass


class _Launch(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("job", ctypes.c_char_p),
        ("blocks", ctypes.c_uint),
        ("threads", ctypes.c_uint),
        ("shared", ctypes.c_size_t * 2),
        ("buffers", ctypes.POINTER(ctypes.c_size_t)),
        ("buffer_count", ctypes.c_int),
        ("seed", ctypes.c_uint),
        ("rough_ulps", ctypes.c_uint),
    )


def tensors_in(job):
    for field in job.fields:
        if isinstance(field, Struct):
            yield from tensors_in(field)
        elif isinstance(field, torch.Tensor) and field.numel():
            yield field


def _bounds(job):
    """The first and past-the-last address of each tensor in a struct."""
    for tensor in tensors_in(job):
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        yield from (tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())


class _Readback:
    """Arrives only after `lag` later ones were asked for, as on a card with a long queue."""

    def __init__(self, emulator, tensor, size):
        self._emulator, self._data = emulator, tensor.numpy().tobytes()[:size]
        self._due = emulator.readbacks + emulator.lag

    def ready(self):
        return self._emulator.readbacks >= self._due

    def wait(self):
        self._emulator.stalls += not self.ready()
        return self._data


class Emulator:
    name = "the emulator"
    torch_device = torch.device("cpu")

    def __init__(self, checked=True, lag=3, memory_bytes=1 << 30, rough_ulps=0):
        """Without `checked`, only barriers and masks are verified, several times faster.
        Roots, exponentials and logarithms are off by up to `rough_ulps`; a card's are by 2."""
        self.rough_ulps = rough_ulps
        self.checked, self.lag, self.memory_bytes = checked, lag, memory_bytes
        self.launches = self.readbacks = self.stalls = 0

    def launching(self):
        return nullcontext(self.launch)

    def launch(self, kernel, blocks, job):
        library = build.kernels(kernel.source, self.checked)
        size = library[f"size_of_{kernel.name}"]()
        if size != len(job.data):
            raise KernelError(f"{kernel.name} takes {size} bytes, and was given {len(job.data)}")
        self.launches += 1
        bounds, shared = list(_bounds(job)), (ctypes.c_size_t * 2)()
        library.shared_memory_range(shared)
        entry = ctypes.cast(library[f"enter_{kernel.name}"], ctypes.c_void_p)
        buffers = (ctypes.c_size_t * len(bounds))(*bounds), len(bounds) // 2
        chance = self.launches, self.rough_ulps
        launch = _Launch(entry, job.data, blocks, kernel.threads, shared, *buffers, *chance)
        if error := build.runtime().emulator_launch(ctypes.byref(launch)):
            raise KernelError(f"{kernel.name}: {error.decode()}")

    def empty(self, *shape, dtype=torch.float32):
        """Poisoned: NaN, or an index far out of range."""
        poison = {torch.float32: torch.nan, torch.int32: 0x7F7F7F7F, torch.uint8: 0x7F}
        return torch.full(shape, poison[dtype], dtype=dtype, device="cpu")

    def buffers(self, word_counts):
        """Apart, so that a kernel cannot stray from one into the next."""
        return [self.empty(words, dtype=torch.int32) for words in word_counts]

    def upload(self, array):
        return torch.tensor(array, device="cpu")

    def pinned(self, size):
        return torch.full((size,), 0x7F, dtype=torch.uint8, device="cpu")

    def read_back(self, tensor, size):
        self.readbacks += 1
        return _Readback(self, tensor, size)

    def stopwatch(self):
        start = time.perf_counter()

        def stop():
            seconds = time.perf_counter() - start
            return lambda: seconds

        return stop
