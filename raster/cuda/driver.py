# pyright: reportMissingImports=false, reportAttributeAccessIssue=false
"""A real card. Every call to the driver that runs kernels is here or in replay.h.

Kernels run in torch's context, on its current stream, over its memory.
"""

import ctypes
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver
from torch import Tensor

from ..cpu.machine import usable_cores
from .arguments import Struct
from .compiler import compiled
from .device import MAX_READBACK_BYTES, Command, Copier, Event, Kernel, Launch, Replay
from .recording import addresses_of, native_replay, read_back_bytes
from .source import Source

# What a replay calls, in the order of replay.h's Driver.
_REPLAY_FUNCTIONS = (
    *(b"cuCtxPushCurrent", b"cuCtxPopCurrent", b"cuLaunchKernel"),
    *(b"cuMemsetD32Async", b"cuMemcpyDtoHAsync", b"cuEventRecord"),
)
_REPLAY_ABI = 12_000  # the CUDA version whose signatures replay.h declares


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the CUDA driver failed with {status.name}")
    return values[0] if values else None


class _Mailbox:
    """Page-locked memory and an event. Both are slow to make, so a card reuses them."""

    def __init__(self, memory: Tensor) -> None:
        self.memory = memory
        self.event = _checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        self.address, self.handle = self.memory.data_ptr(), int(self.event)


class _Readback:
    """If it has no bytes, it waits for nothing: its event is still complete from its last use."""

    def __init__(self, box: _Mailbox, size: int, idle: list[_Mailbox]) -> None:
        self._box, self._size, self._idle = box, size, idle
        self._data: bytes | None = None

    def ready(self) -> bool:
        (status,) = driver.cuEventQuery(self._box.event)
        return self._data is not None or status != driver.CUresult.CUDA_ERROR_NOT_READY

    def wait(self) -> bytes:
        if self._data is None:
            _checked(driver.cuEventSynchronize(self._box.event))
            self._data = ctypes.string_at(self._box.address, self._size)
            self._idle.append(self._box)
        return self._data

    def __del__(self) -> None:
        """A copy that nobody waited for must land before its memory is used again."""
        with suppress(Exception):
            self.wait()


class _Event:
    def __init__(self, stream: torch.cuda.Stream) -> None:
        self.recorded = stream.record_event()
        self.ready, self.wait = self.recorded.query, self.recorded.synchronize


def _wait_in(stream: torch.cuda.Stream, event: Event) -> None:
    assert isinstance(event, _Event)
    stream.wait_event(event.recorded)


class Card:
    def __init__(self, index: int, architecture: str) -> None:
        facts = torch.cuda.get_device_properties(index)
        self.name, self.memory_bytes, self.index = facts.name, facts.total_memory, index
        self.multiprocessors = facts.multi_processor_count
        self.torch_device = torch.device("cuda", index)
        self._architecture = architecture
        self.empty(1).zero_()  # the card may be full, or torch may have no code for it
        # The primary context is the one that torch uses.
        self._context = _checked(
            driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(index)))
        )
        functions = (driver.cuGetProcAddress(name, _REPLAY_ABI, 0) for name in _REPLAY_FUNCTIONS)
        self._replay_driver = [int(self._context), *map(_checked, functions)]
        self._functions: dict[Kernel, Any] = {}
        self._mailboxes: list[_Mailbox] = []
        self._modules: dict[Source, Any] = {}
        self._cubins: dict[Source, Future[bytes]] = {}

    def compile_ahead(self, kernels: Iterable[Kernel]) -> None:
        pool = ThreadPoolExecutor(usable_cores())
        for source in dict.fromkeys(kernel.source for kernel in kernels):
            if source not in self._cubins and source not in self._modules:
                self._cubins[source] = pool.submit(compiled, source, self._architecture)
        pool.shutdown(wait=False)

    def _function(self, kernel: Kernel) -> Any:
        """Compiles and loads a kernel on its first use. The card's context must be current."""
        if kernel in self._functions:
            return self._functions[kernel]
        if kernel.source not in self._modules:
            ahead = self._cubins.pop(kernel.source, None)
            cubin = ahead.result() if ahead else compiled(kernel.source, self._architecture)
            self._modules.setdefault(kernel.source, _checked(driver.cuModuleLoadData(cubin)))
        module = self._modules[kernel.source]
        self._functions[kernel] = _checked(driver.cuModuleGetFunction(module, kernel.name.encode()))
        return self._functions[kernel]

    @contextmanager
    def launching(self) -> Iterator[Launch]:
        """Makes the card's context current: autograd's threads may have none, or another card's."""
        _checked(driver.cuCtxPushCurrent(self._context))
        try:
            yield self._launch
        finally:
            driver.cuCtxPopCurrent()

    def _launch(self, kernel: Kernel, blocks: int, job: Struct) -> None:
        if not blocks:
            return
        grid, block, shared_bytes = (blocks, 1, 1), (kernel.threads, 1, 1), 0
        argument = ctypes.c_char_p(job.data)  # its address is a list of one pointer
        rest = shared_bytes, driver.CUstream(self._stream()), ctypes.addressof(argument), 0
        _checked(driver.cuLaunchKernel(self._function(kernel), *grid, *block, *rest))

    def _stream(self) -> int:
        """Returns what torch.cuda.current_stream wraps, at a tenth of the cost."""
        return torch._C._cuda_getCurrentRawStream(self.index)

    def prepare(self, commands: Sequence[Command]) -> Replay:
        with self.launching():
            native = native_replay(commands, self._replay_driver, lambda k: int(self._function(k)))
        size = read_back_bytes(commands)

        def replay(
            tensors: Sequence[Tensor | None], floats: Sequence[Sequence[float]]
        ) -> _Readback:
            stream, box = self._stream(), self._mailbox()
            if status := native.run(stream, addresses_of(tensors), floats, box.address, box.handle):
                _checked((driver.CUresult(status),))
            return _Readback(box, size, self._mailboxes)

        return replay

    def _mailbox(self) -> _Mailbox:
        try:
            return self._mailboxes.pop()
        except IndexError:
            with self.launching():
                return _Mailbox(self.pinned(MAX_READBACK_BYTES))

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(*shape, dtype=dtype, device=self.torch_device)

    def upload(self, array: np.ndarray) -> Tensor:
        dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
        staged = torch.empty(array.shape, dtype=dtype, device="cpu", pin_memory=True)
        staged.numpy()[...] = array
        return staged.to(self.torch_device, non_blocking=True)

    def pinned(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def mark(self) -> Event:
        return _Event(torch.cuda.current_stream(self.torch_device))

    def hold_until(self, event: Event) -> None:
        _wait_in(torch.cuda.current_stream(self.torch_device), event)

    def copier(self) -> Copier:
        stream = torch.cuda.Stream(self.torch_device)

        def copy(target: Tensor, source: Tensor, after: Sequence[Event]) -> Event:
            for event in after:
                _wait_in(stream, event)
            with torch.cuda.stream(stream):
                target.copy_(source, non_blocking=True)
            # Now torch reuses neither's memory before the copy ends, even if they are freed.
            (target if target.is_cuda else source).record_stream(stream)
            return _Event(stream)

        return copy

    def stopwatch(self) -> Callable[[], Callable[[], float]]:
        stream = torch.cuda.current_stream(self.torch_device)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record(stream)

        def seconds() -> float:
            end.synchronize()
            return start.elapsed_time(end) / 1e3

        def stop() -> Callable[[], float]:
            end.record(stream)
            return seconds

        return stop
