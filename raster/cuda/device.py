"""What the host code needs from a card. driver.py provides it, and so does the tests' emulator."""

import struct
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from .source import Source


class Kernel(NamedTuple):
    source: Source
    name: str
    threads: int  # in a block

    def blocks_for(self, items: int) -> int:
        """With a thread to an item."""
        return -(-items // self.threads)


class Struct:
    """A C struct that holds a pointer, and so is aligned to 8 bytes. Each kernel takes one.

    Tensors and None are pointers, ints and floats are 32-bit, arrays are float32 held in place.
    """

    def __init__(self, *fields: "Tensor | Struct | np.ndarray | int | float | None") -> None:
        self.fields = fields  # keeps the tensors alive
        layout, values = "@", []
        for field in fields:
            if isinstance(field, Struct):
                code, value = f"0P{len(field.data)}s", field.data
            elif isinstance(field, int):
                code, value = "i", field
            elif isinstance(field, float):
                code, value = "f", field
            elif isinstance(field, np.ndarray):
                code, value = f"{4 * field.size}s", field.astype(np.float32).tobytes()
            else:
                code, value = "P", 0 if field is None else field.data_ptr()
            layout += code
            values.append(value)
        self.data = struct.pack(layout + "0P", *values)


# Queues a kernel on that many blocks, which may be none.
Launch = Callable[[Kernel, int, Struct], None]


class Readback(Protocol):
    """A copy of a tensor as it was at one point in the queue, on its way to the host."""

    def ready(self) -> bool: ...

    def wait(self) -> bytes: ...


class Device(Protocol):
    name: str
    torch_device: torch.device
    memory_bytes: int

    def launching(self) -> AbstractContextManager[Launch]: ...

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor: ...

    def upload(self, array: np.ndarray) -> Tensor:
        """Without waiting for the queue."""
        ...

    def read_back(self, tensor: Tensor) -> Readback: ...

    def stopwatch(self) -> Callable[[], Callable[[], float]]:
        """Starts timing the queue. Calling the result stops it; calling that waits for seconds."""
        ...
