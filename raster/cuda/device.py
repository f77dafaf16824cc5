"""What the host code needs from a card. driver.py provides it, and so does the tests' emulator."""

import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from .source import Source

MAX_READBACK_BYTES = 256  # holds a frame's report, or a training step's evidence


class Family(NamedTuple):
    """Kernels that one self-check compares with the CPU."""

    name: str  # as it reads in "the self-check of ..."
    build: tuple[Any, ...] = ()  # which compiled variant: the check's arguments


NO_FAMILY = Family("a kernel that is in no family")  # and so is never launched on a loaded card


@dataclass(frozen=True, eq=False)  # hashed by identity, which is quick
class Kernel:
    source: Source
    name: str
    threads: int  # in a block
    family: Family = NO_FAMILY

    def blocks_for(self, items: int) -> int:
        """With a thread to an item."""
        return -(-items // self.threads)


class Memory(Protocol):
    """A tensor, or anything else that owns some of the card's memory."""

    def data_ptr(self) -> int: ...


class Struct:
    """A C struct that holds a pointer, and so is aligned to 8 bytes. Each kernel takes one.

    Memory and None are pointers, ints and floats are 32-bit, arrays are float32 held in place.
    """

    __slots__ = ("data", "fields")

    def __init__(self, *fields: "Memory | Struct | np.ndarray | int | float | None") -> None:
        self.fields = fields  # keeps the memory alive
        layout, values = "", []
        field: Any
        for field in fields:  # by exact type: this runs a hundred times a frame
            kind = type(field)
            if kind is int or kind is bool:
                layout += "i"
            elif kind is Struct:
                field = field.data
                layout += f"0P{len(field)}s"
            elif kind is float:
                layout += "f"
            elif kind is np.ndarray:
                field = field.astype(np.float32).tobytes()
                layout += f"{len(field)}s"
            else:
                field = 0 if field is None else field.data_ptr()
                layout += "P"
            values.append(field)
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

    def buffers(self, word_counts: Sequence[int]) -> Sequence[Memory]:
        """Working memory, for the cost of one allocation."""
        ...

    def upload(self, array: np.ndarray) -> Tensor:
        """Without waiting for the queue."""
        ...

    def pinned(self, size: int) -> Tensor:
        """Page-locked bytes on the host, which the card copies to and from at full speed."""
        ...

    def read_back(self, tensor: Tensor, size: int) -> Readback:
        """Of its first `size` bytes, which are at most MAX_READBACK_BYTES."""
        ...

    def stopwatch(self) -> Callable[[], Callable[[], float]]:
        """Starts timing the queue. Calling the result stops it; calling that waits for seconds."""
        ...
