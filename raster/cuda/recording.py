"""Launches that are built once and replayed, so that a frame or a step costs little Python.

The code that launches kernels runs once, with a `Recording` as its `Launch` and with placeholders
for whatever differs between calls. Native code then patches each call's addresses and floats into
the recorded structs, and queues them. Everything else is fixed when it is recorded, so it belongs
in the key under which the replay is kept.
"""

import math
from collections.abc import Callable, Iterable, Sequence

from torch import Tensor

from ..cpu import _native
from .arguments import WORKSPACE, Array, Buffer, FloatsPlaceholder, Placeholder, Struct
from .device import MAX_READBACK_BYTES, Command, Kernel, Operation

_ALIGNMENT_WORDS = 64

# A tensor's shape and strides: all that a recording may know of it.
Layout = tuple[tuple[int, ...], tuple[int, ...]]


def layout_of(tensor: Tensor) -> Layout:
    return tensor.shape, tensor.stride()


def contiguous(*shape: int) -> Layout:
    return shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Recording:
    def __init__(self, after: "Recording | None" = None) -> None:
        """One that comes `after` another takes that one's tensors first, and so may use its
        placeholders."""
        self.commands: list[Command] = []
        self.workspace_words: int = after.workspace_words if after else 0
        self._tensors: int = after._tensors if after else WORKSPACE + 1
        self._floats = self._read_back_bytes = 0

    def __call__(self, kernel: Kernel, blocks: int, job: Struct) -> None:
        if blocks:
            self.commands.append(Command(Operation.launch, blocks, job, kernel))

    def clear(self, buffer: Array) -> None:
        """Zeroes a contiguous array of 32-bit words."""
        if words := math.prod(buffer.shape):
            self.commands.append(Command(Operation.clear, words, Buffer(memory=buffer)))

    def read_back(self, buffer: Array, size: int) -> None:
        """Adds the buffer's first `size` bytes, as they are at this point, to the replay's
        `Readback`."""
        self._read_back_bytes += size
        assert self._read_back_bytes <= MAX_READBACK_BYTES
        self.commands.append(Command(Operation.read_back, size, Buffer(memory=buffer)))

    def tensor(self, layout: Layout | None = None) -> Placeholder:
        """Stands for the replay's next tensor. Without a layout, only its address is known."""
        self._tensors += 1
        return Placeholder(self._tensors - 1, *(layout or ((), ())))

    def floats(self, count: int) -> FloatsPlaceholder:
        """Stands for the replay's next sequence of floats."""
        self._floats += 1
        return FloatsPlaceholder(self._floats - 1, count)

    def empty(self, *shape: int) -> Placeholder:
        """Sets 32-bit words aside in the workspace."""
        first = self.workspace_words
        # There is always a gap, so that the emulator sees a kernel run off a buffer's end.
        self.workspace_words += (math.prod(shape) // _ALIGNMENT_WORDS + 1) * _ALIGNMENT_WORDS
        return Placeholder(WORKSPACE, *contiguous(*shape), first)


def native_replay(
    commands: Iterable[Command], driver: Sequence[int], function_of: Callable[[Kernel], int]
) -> _native.Replay:
    """`driver` holds the fields of replay.h's Driver, and `function_of` gives a kernel's handle."""
    replay = _native.Replay(driver)
    for operation, size, job, kernel in commands:
        addresses, floats = [], []
        for place, field in job.placeholders:
            if isinstance(field, Placeholder):
                addresses.append((place, field.index, 4 * field.first_word))
            else:
                floats.append((place, field.index, field.count))
        function, threads = (function_of(kernel), kernel.threads) if kernel else (0, 0)
        replay.add(operation, function, size, threads, job.data, addresses, floats)
    return replay


def read_back_bytes(commands: Iterable[Command]) -> int:
    return sum(command.size for command in commands if command.operation is Operation.read_back)


def addresses_of(tensors: Iterable[Tensor | None]) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
