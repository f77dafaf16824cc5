"""What the host code needs from a card. driver.py provides it, and so does the tests' emulator."""

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from ..cpu._native import Operation
from .source import Source

MAX_READBACK_BYTES = 512  # holds a frame's report and a training step's evidence
WORKSPACE = 0  # a replay's first tensor is int32 working memory, which its recording divides up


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


@dataclass(frozen=True, slots=True)
class Placeholder:
    """Stands in a recording for one of the tensors that a replay is given, or for part of one."""

    index: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    first_word: int = 0

    def stride(self) -> tuple[int, ...]:
        return self.strides

    def words(self, first: int, count: int) -> "Placeholder":
        return Placeholder(self.index, (count,), (1,), self.first_word + first)

    def within(self, tensors: Sequence[Tensor | None]) -> Tensor | None:
        """Returns what it stands for, among the tensors of one replay."""
        tensor = tensors[self.index]
        if tensor is None or self.index != WORKSPACE:
            return tensor
        return tensor[self.first_word :][: math.prod(self.shape)].view(self.shape)


@dataclass(frozen=True, slots=True)
class FloatsPlaceholder:
    """Stands in a recording for one of the sequences of floats that a replay is given."""

    index: int
    count: int


Array = Tensor | Placeholder  # a pointer in a struct
Floats = np.ndarray | tuple[float, ...] | FloatsPlaceholder  # float32, held in the struct itself


class Struct:
    """A C struct that holds a pointer, and so is aligned to 8 bytes. Each kernel takes one.

    None is a null pointer, and ints and floats are 32-bit.
    """

    __slots__ = ("data", "fields", "placeholders")

    def __init__(self, *fields: "Array | Floats | Struct | int | float | None") -> None:
        self.fields = fields  # keeps the memory alive
        self.placeholders: list[tuple[int, Placeholder | FloatsPlaceholder]] = []  # by byte offset
        layout, values = "", []
        field: Any
        for field in fields:  # by exact type, which is the quickest
            kind = type(field)
            if kind is int or kind is bool:
                layout += "i"
            elif kind is Struct:
                if field.placeholders:
                    start = struct.calcsize(layout + "0P")
                    self.placeholders += [(start + at, inner) for at, inner in field.placeholders]
                field = field.data
                layout += f"0P{len(field)}s"
            elif kind is float:
                layout += "f"
            elif kind is Placeholder:
                self.placeholders.append((struct.calcsize(layout + "0P"), field))
                field = 0
                layout += "P"
            elif kind is FloatsPlaceholder:
                self.placeholders.append((struct.calcsize(layout), field))
                layout += f"{4 * field.count}s"
                field = b""
            elif kind is np.ndarray or kind is tuple:
                field = np.asarray(field, np.float32).tobytes()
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


class Command(NamedTuple):
    """One item of a recording."""

    operation: Operation
    size: int  # blocks to launch, words to clear, or bytes to read back
    job: Struct  # the kernel's, or else one that holds the buffer alone
    kernel: Kernel | None = None


# Queues a recording's commands, with these in the place of its placeholders. It returns what they
# read back, which may be no bytes.
Replay = Callable[[Sequence[Tensor | None], Sequence[Sequence[float]]], Readback]


class Device(Protocol):
    name: str
    torch_device: torch.device
    memory_bytes: int
    multiprocessors: int

    def compile_ahead(self, kernels: Iterable[Kernel]) -> None:
        """Starts compiling them, all at once. Otherwise each waits for its first launch."""
        ...

    def launching(self) -> AbstractContextManager[Launch]: ...

    def prepare(self, commands: Sequence[Command]) -> Replay: ...

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor: ...

    def upload(self, array: np.ndarray) -> Tensor:
        """Without waiting for the queue."""
        ...

    def pinned(self, size: int) -> Tensor:
        """Page-locked bytes on the host, which the card copies to and from at full speed."""
        ...

    def stopwatch(self) -> Callable[[], Callable[[], float]]:
        """Starts timing the queue. Calling the result stops it; calling that waits for seconds."""
        ...
