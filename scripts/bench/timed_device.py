"""A device that times each kernel launched on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...raster.cuda.device import Device, Kernel, Launch, Struct


class TimedDevice:
    def __init__(self, card: Device) -> None:
        self.laps: list[tuple[str, Callable[[], float]]] = []
        self.name, self.torch_device = card.name, card.torch_device
        self.memory_bytes, self._card = card.memory_bytes, card
        self.empty, self.buffers, self.upload = card.empty, card.buffers, card.upload
        self.pinned, self.read_back, self.stopwatch = card.pinned, card.read_back, card.stopwatch

    @contextmanager
    def launching(self) -> Iterator[Launch]:
        with self._card.launching() as launch:

            def timed(kernel: Kernel, blocks: int, job: Struct) -> None:
                stop = self.stopwatch()
                launch(kernel, blocks, job)
                self.laps.append((kernel.name, stop()))

            yield timed
