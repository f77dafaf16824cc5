# pyright: reportMissingImports=false, reportAttributeAccessIssue=false
"""A real card. Every call that works one is here, since the emulator cannot test those.

Kernels run in torch's context, on its current stream, over its memory.
"""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver
from torch import Tensor

from .compiler import compiled
from .device import MAX_READBACK_BYTES, Kernel, Launch, Struct
from .source import Source


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the CUDA driver failed with {status.name}")
    return values[0] if values else None


class _Queue:
    """torch's current stream, with the card's context current while it is entered: autograd's
    threads may have no context, or another card's."""

    def __init__(self, card: "Card") -> None:
        self._card = card
        # What torch.cuda.current_stream wraps, at a tenth of the cost.
        self.stream = driver.CUstream(torch._C._cuda_getCurrentRawStream(card.index))

    def __enter__(self) -> Launch:
        _checked(driver.cuCtxPushCurrent(self._card.context))
        return self._launch

    def __exit__(self, *error: object) -> None:
        driver.cuCtxPopCurrent()

    def _launch(self, kernel: Kernel, blocks: int, job: Struct) -> None:
        if not blocks:
            return
        function = self._card.functions.get(kernel) or self._card.load(kernel)
        argument = ctypes.c_char_p(job.data)  # its address is a list of one pointer
        result = driver.cuLaunchKernel(
            function,
            blocks,
            1,
            1,
            kernel.threads,
            1,
            1,
            0,
            self.stream,
            ctypes.addressof(argument),
            0,
        )
        if result[0]:
            _checked(result)


class _Part:
    __slots__ = ("_address", "_owner")

    def __init__(self, owner: Tensor, address: int) -> None:
        self._owner, self._address = owner, address

    def data_ptr(self) -> int:
        return self._address


class _Mailbox:
    """Page-locked memory and an event. Both are slow to make, so a card reuses them."""

    def __init__(self) -> None:
        self.memory = torch.empty(
            MAX_READBACK_BYTES, dtype=torch.uint8, device="cpu", pin_memory=True
        )
        self.event = _checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))


class _Readback:
    def __init__(self, card: "Card", tensor: Tensor, size: int) -> None:
        assert size <= MAX_READBACK_BYTES
        self._card, self._size, self._data = card, size, None
        queue = _Queue(card)
        with queue:
            try:
                self._box = box = card.mailboxes.pop()
            except IndexError:
                self._box = box = _Mailbox()
            host = box.memory.data_ptr()
            _checked(driver.cuMemcpyDtoHAsync(host, tensor.data_ptr(), size, queue.stream))
            _checked(driver.cuEventRecord(box.event, queue.stream))

    def ready(self) -> bool:
        (status,) = driver.cuEventQuery(self._box.event)
        return self._data is not None or status != driver.CUresult.CUDA_ERROR_NOT_READY

    def wait(self) -> bytes:
        if self._data is None:
            _checked(driver.cuEventSynchronize(self._box.event))
            self._data = ctypes.string_at(self._box.memory.data_ptr(), self._size)
            self._card.mailboxes.append(self._box)
        return self._data

    def __del__(self) -> None:
        """A copy that nobody waited for must land before its memory is used again."""
        with suppress(Exception):
            self.wait()


class Card:
    def __init__(self, index: int, architecture: str) -> None:
        facts = torch.cuda.get_device_properties(index)
        self.name, self.memory_bytes, self.index = facts.name, facts.total_memory, index
        self.torch_device = torch.device("cuda", index)
        self._architecture = architecture
        self.empty(1).zero_()  # the card may be full, or torch may have no code for it
        # The primary context is the one that torch uses.
        self.context = _checked(
            driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(index)))
        )
        self.functions: dict[Kernel, Any] = {}
        self.mailboxes: list[_Mailbox] = []
        self._modules: dict[Source, Any] = {}

    def load(self, kernel: Kernel) -> Any:
        """With the context current."""
        if kernel.source not in self._modules:
            cubin = compiled(kernel.source, self._architecture)
            self._modules.setdefault(kernel.source, _checked(driver.cuModuleLoadData(cubin)))
        module = self._modules[kernel.source]
        self.functions[kernel] = _checked(driver.cuModuleGetFunction(module, kernel.name.encode()))
        return self.functions[kernel]

    def launching(self) -> _Queue:
        return _Queue(self)

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.torch_device)

    def buffers(self, word_counts: Sequence[int]) -> list[_Part]:
        *starts, total = accumulate(((4 * words + 255) & -256 for words in word_counts), initial=0)
        owner = self.empty(total, dtype=torch.uint8)
        address = owner.data_ptr()
        return [_Part(owner, address + start) for start in starts]

    def upload(self, array: np.ndarray) -> Tensor:
        return (
            torch.tensor(array, device="cpu").pin_memory().to(self.torch_device, non_blocking=True)
        )

    def pinned(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def read_back(self, tensor: Tensor, size: int) -> _Readback:
        return _Readback(self, tensor, size)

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
