"""Where pages wait while they are not resident, and how they are copied to and from the device.

A page is stored as it lies in a slot on the device: flat floats, its values and then its state.
"""

import itertools
import mmap
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from ..raster.cuda.device import Device, Event

if sys.platform == "linux":
    import resource

_HINT_BYTES = 1 << 17  # Linux reads ahead no more than a disk's own limit, which can be this low
_HINTS_AFTER_A_MISS = 256
_FILE_NUMBERS = itertools.count()  # several scenes may page to one folder

Home = TypeVar("Home")


@dataclass(eq=False)
class Buffer:
    floats: Tensor
    copied: Event | None = None  # the end of the latest copy to or from it, on a card


class Store(Protocol[Home]):
    copies_in_background: bool  # whether `load` and `save` return before their copies end

    def fitting(self, most_bytes: int) -> int:
        """Returns the best size for a page, up to that."""
        ...

    def create(self, parts: Sequence[Tensor], loadable: bool) -> Home:
        """Stores the parts, which are on the host, one after another."""
        ...

    def read(self, home: Home) -> Tensor:
        """Returns the floats on the host, with all that has been saved. Do not write to them."""
        ...

    def delete(self, home: Home) -> None: ...

    def read_ahead(self, home: Home, span: slice) -> None:
        """Hints that these floats will be loaded soon."""
        ...

    def load(self, home: Home, slot: Buffer, span: slice) -> None:
        """Copies floats to the same place in `slot`, after the kernels that are queued. Later
        kernels must wait for `slot.copied`."""
        ...

    def save(self, home: Home, slot: Buffer, span: slice) -> None:
        """Copies them back, after the kernels that are queued."""
        ...


class MemoryStore:
    """Keeps a card's pages in page-locked memory. Each direction has a stream of its own, so the
    copies overlap each other and the kernels, and the host waits for none of them."""

    copies_in_background = True

    def __init__(self, card: Device) -> None:
        self._card, self._upload, self._download = card, card.copier(), card.copier()

    def fitting(self, most_bytes: int) -> int:
        """torch rounds page-locked memory up to a power of two."""
        return 1 << most_bytes.bit_length() - 1

    def create(self, parts: Sequence[Tensor], loadable: bool) -> Buffer:
        flat = [part.flatten() for part in parts]
        if not loadable:  # torch would keep the locked memory for ever
            return Buffer(torch.cat(flat))
        return Buffer(torch.cat(flat, out=pinned_floats(self._card, sum(map(len, flat)))))

    def read(self, home: Buffer) -> Tensor:
        if home.copied:
            home.copied.wait()
        return home.floats

    def delete(self, home: Buffer) -> None:
        """The memory is freed with its last reference."""

    def read_ahead(self, home: Buffer, span: slice) -> None:
        """There is no disk to wait for."""

    def load(self, home: Buffer, slot: Buffer, span: slice) -> None:
        after = self._last_uses(home, slot)
        home.copied = slot.copied = self._upload(slot.floats[span], home.floats[span], after)

    def save(self, home: Buffer, slot: Buffer, span: slice) -> None:
        after = self._last_uses(home, slot)
        home.copied = slot.copied = self._download(home.floats[span], slot.floats[span], after)

    def _last_uses(self, *buffers: Buffer) -> list[Event]:
        return [self._card.mark(), *(buffer.copied for buffer in buffers if buffer.copied)]


class FileStore:
    """Keeps each page in a file. The system reads ahead and writes behind, in its own cache.

    Nothing is written through a mapping. There a full disk is a signal and not an error, and on
    some file systems the faults cost twenty times as much as copying.
    """

    copies_in_background = False

    def __init__(self, folder: Path, card: Device | None) -> None:
        self._folder, self._card = folder, card
        self._copy = card.copier() if card else None
        self._blocks_read = self._hints_left = 0

    def fitting(self, most_bytes: int) -> int:
        return most_bytes

    def create(self, parts: Sequence[Tensor], loadable: bool) -> Path:
        path = self._folder / f"{next(_FILE_NUMBERS)}.page"
        with _opened(path, "wb") as file:
            for part in parts:
                file.write(part.contiguous().numpy().data)
        return path

    def read(self, home: Path) -> Tensor:
        with _opened(home, "rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        return torch.frombuffer(mapping, dtype=torch.float32)

    def delete(self, home: Path) -> None:
        home.unlink(missing_ok=True)

    def read_ahead(self, home: Path, span: slice) -> None:
        if sys.platform == "linux" and self._disk_is_in_use():
            with _opened(home, "rb") as file:
                for offset in range(4 * span.start, 4 * span.stop, _HINT_BYTES):
                    os.posix_fadvise(file.fileno(), offset, _HINT_BYTES, os.POSIX_FADV_WILLNEED)

    def load(self, home: Path, slot: Buffer, span: slice) -> None:
        floats = slot.floats[span]
        staged = pinned_floats(self._card, len(floats)) if self._card else floats
        with _opened(home, "rb") as file:
            file.seek(4 * span.start)
            if file.readinto(staged.numpy().data) != staged.nbytes:
                raise OSError(None, "This page of the scene has been cut short")
        if self._card and self._copy:
            # Waiting keeps the host from staging the whole scene ahead of the card.
            self._copy(floats, staged, [self._card.mark()]).wait()

    def save(self, home: Path, slot: Buffer, span: slice) -> None:
        staged = floats = slot.floats[span]
        if self._card and self._copy:
            staged = pinned_floats(self._card, len(floats))
            self._copy(staged, floats, [self._card.mark()]).wait()
        with _opened(home, "r+b") as file:
            file.seek(4 * span.start)
            file.write(staged.numpy().data)

    def _disk_is_in_use(self) -> bool:
        """While the system's cache holds all the files, hints would only cost time."""
        assert sys.platform == "linux"
        before, self._blocks_read = (
            self._blocks_read,
            resource.getrusage(resource.RUSAGE_SELF).ru_inblock,
        )
        self._hints_left = (
            _HINTS_AFTER_A_MISS if self._blocks_read > before else self._hints_left - 1
        )
        return self._hints_left > 0


def pinned_floats(card: Device, count: int) -> Tensor:
    return card.pinned(4 * count).view(torch.float32)


@contextmanager
def _opened(path: Path, mode: str) -> Iterator[BufferedIOBase]:
    """Python leaves the file's name out of the error of a read or a write."""
    try:
        with path.open(mode) as file:
            assert isinstance(file, BufferedIOBase)
            yield file
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
