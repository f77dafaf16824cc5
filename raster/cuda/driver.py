# pyright: reportMissingImports=false, reportAttributeAccessIssue=false
"""A real card. Every call to the driver is here, since the emulator cannot test those.

Kernels run in torch's context, on its current stream, over its memory. cuda-core compiles and loads
them; the launch goes to the driver beneath it, because cuda-core's own takes no structs.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver
from torch import Tensor

from .compiler import architectures, compiled, compiler_version
from .device import Kernel, Launch, Struct
from .source import Source


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the CUDA driver failed with {status.name}")
    return values[0] if values else None


class Context:
    """One card's primary context, which is the one that torch uses, and the kernels loaded in it."""

    def __init__(self, index: int, architecture: str) -> None:
        if architecture not in architectures():
            raise RuntimeError(f"NVRTC {compiler_version()} cannot compile for {architecture}")
        self._architecture = architecture
        _checked(driver.cuInit(0))
        self._handle = _checked(
            driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(index)))
        )
        self._modules: dict[Source, Any] = {}
        self._functions: dict[Kernel, tuple[Any, Any]] = {}

    @contextmanager
    def launching(self, stream_handle: int) -> Iterator[Launch]:
        stream = driver.CUstream(stream_handle)

        def launch(kernel: Kernel, blocks: int, job: Struct) -> None:
            if not blocks:
                return
            function, _ = self._functions.get(kernel) or self._load(kernel)
            argument = ctypes.c_char_p(job.data)  # its address is a list of one pointer
            shape = blocks, 1, 1, kernel.threads, 1, 1
            _checked(
                driver.cuLaunchKernel(function, *shape, 0, stream, ctypes.addressof(argument), 0)
            )

        # Pushed, because autograd's threads may have no context, or another card's.
        _checked(driver.cuCtxPushCurrent(self._handle))
        try:
            yield launch
        finally:
            driver.cuCtxPopCurrent()

    def _load(self, kernel: Kernel) -> tuple[Any, Any]:
        if kernel.source not in self._modules:
            self._modules[kernel.source] = compiled(kernel.source, self._architecture)
        owner = self._modules[kernel.source].get_kernel(kernel.name)
        self._functions[kernel] = _checked(driver.cuKernelGetFunction(owner.handle)), owner
        return self._functions[kernel]


class _Readback:
    def __init__(self, tensor: Tensor) -> None:
        self._host = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
        self._host.copy_(tensor, non_blocking=True)
        self._copied = torch.cuda.current_stream(tensor.device).record_event()

    def ready(self) -> bool:
        return self._copied.query()

    def wait(self) -> bytes:
        self._copied.synchronize()
        return self._host.numpy().tobytes()


class Card:
    def __init__(self, index: int) -> None:
        facts = torch.cuda.get_device_properties(index)
        self.name, self.memory_bytes = facts.name, facts.total_memory
        self.torch_device = torch.device("cuda", index)
        self._context = Context(index, f"sm_{facts.major}{facts.minor}")

    def launching(self) -> Any:
        return self._context.launching(torch.cuda.current_stream(self.torch_device).cuda_stream)

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.torch_device)

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array).pin_memory().to(self.torch_device, non_blocking=True)

    def read_back(self, tensor: Tensor) -> _Readback:
        return _Readback(tensor)

    def stopwatch(self) -> Callable[[], Callable[[], float]]:
        stream = torch.cuda.current_stream(self.torch_device)
        start = stream.record_event(torch.cuda.Event(enable_timing=True))

        def stop() -> Callable[[], float]:
            end = stream.record_event(torch.cuda.Event(enable_timing=True))
            return lambda: end.synchronize() or start.elapsed_time(end) / 1e3

        return stop
