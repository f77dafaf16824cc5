"""Reading a .tsvideo, in order or at random."""

import operator
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from ...splat.errors import InputError
from ...splat.gaussians import Gaussians
from ...splat.io.reading import refusing_unreadable
from ..checks import require_memory
from ..interchange.arrays import SceneWarning
from ..tsplat.metadata import decode_metadata
from . import records
from .decoder import Decoder
from .devices import video_backend_for
from .payload import BadFrameError
from .records import KEY, PREDICTED, Record, read_contents, with_own_position

LOST_REMEDY = "Copy or download the file again."


class LostFrameError(InputError):
    """A frame, or one that it is predicted from, is damaged or missing."""


@dataclass(eq=False)
class _Cursor:
    """One process's position in the video. A fork cannot use its parent's, since the decoder's
    threads are gone and the lock may be held."""

    file: BinaryIO
    decoder: Decoder
    last: Record | None = None  # what the decoder holds
    lock: threading.Lock = field(default_factory=threading.Lock)


class VideoReader:
    """The frames of a .tsvideo, as scenes on `device`.

    Iterating gives every intact frame, and a SceneWarning names the rest. `reader[n]` decodes from
    the key frame before n, unless it is on its way there already, and raises InputError if the
    frame is lost. Threads and forked processes may share it. A pickled one opens the file again.
    """

    def __init__(self, path: str | os.PathLike[str], device: torch.device | str = "cpu") -> None:
        self._path, self._device = Path(path), torch.device(device)
        with refusing_unreadable(path, "Give the path of a .tsvideo."):
            self._file = self._path.open("rb")
        try:
            status = os.fstat(self._file.fileno())
            self._size, self._absolute = status.st_size, self._path.resolve()
            self._stamp = status.st_size, status.st_mtime_ns
            self._contents = read_contents(self._path, self._file, self._size)
            self._metadata = self._read_metadata()
        except BaseException:
            self.close()
            raise
        self._key_numbers = self._contents.keys["number"].astype(np.int64)
        self._cursors: dict[int, _Cursor] = {}  # by process
        self._cursor()  # so that a device that cannot decode is named at once

    def __getstate__(self) -> tuple[Path, torch.device, tuple[int, int]]:
        return self._absolute, self._device, self._stamp

    def __setstate__(self, state: tuple[Path, torch.device, tuple[int, int]]) -> None:
        path, device, stamp = state
        VideoReader.__init__(self, path, device)
        if self._stamp != stamp:
            self.close()
            raise InputError(path, "it has changed since it was opened.", "Open it again.")

    @property
    def fps(self) -> float:
        return self._contents.fps

    def __len__(self) -> int:
        """Returns the number of frames, lost ones included."""
        return self._contents.frames

    def __getitem__(self, number: int) -> Gaussians:
        if not -len(self) <= (number := operator.index(number)) < len(self):
            raise IndexError(f"{self._path} has {len(self)} frames, and no frame {number}")
        number %= len(self)
        if (tensors := self._decode(number)) is None:
            raise LostFrameError(self._path, f"frame {number} is lost to damage.", LOST_REMEDY)
        return self._scene(tensors)

    def __iter__(self) -> Iterator[Gaussians]:
        lost: list[range] = []
        yield from (frame for _, frame in self.numbered(lost=lost))
        if lost:
            warnings.warn(f"{self._path}: {describe_lost(lost)}", SceneWarning, stacklevel=2)

    def numbered(
        self, start: int = 0, stop: int | None = None, lost: list[range] | None = None
    ) -> Iterator[tuple[int, Gaussians]]:
        """Yields the intact frames from `start` up to `stop`, with their numbers. The ranges of
        lost frames are added to `lost`."""
        wanted, lost = range(len(self))[start:stop], [] if lost is None else lost
        number = wanted.start
        while number < wanted.stop:
            if (tensors := self._decode(number)) is not None:
                yield number, self._scene(tensors)
                number += 1
                continue
            later = self._key_numbers[self._key_numbers > number]
            first = lost.pop().start if lost and lost[-1].stop == number else number
            number = min([*later[:1].tolist(), wanted.stop])
            lost.append(range(first, number))

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _cursor(self) -> _Cursor:
        if (process := os.getpid()) not in self._cursors:
            decoder = Decoder(video_backend_for(self._device), partial(require_memory, self._path))
            self._cursors.setdefault(process, _Cursor(with_own_position(self._file), decoder))
        return self._cursors[process]

    def _decode(self, number: int) -> list[Tensor] | None:
        cursor = self._cursor()
        with cursor.lock:
            return self._advance(cursor, number)

    def _advance(self, cursor: _Cursor, number: int) -> list[Tensor] | None:
        place = int(np.searchsorted(self._key_numbers, number, "right")) - 1
        if place < 0:
            return None
        expected, offset = self._contents.keys[place].tolist()
        last, cursor.last = cursor.last, None
        if last and expected <= last.number < number:
            expected, record = last.number + 1, records.record_after(cursor.file, last)
        else:
            record = records.record_at(cursor.file, offset)
        while record and record.kind in (KEY, PREDICTED) and record.number == expected:
            if record.end > self._size:
                return None
            if not record.read_into(cursor.file, data := cursor.decoder.room_for(record.size)):
                return None
            key, wanted = record.kind == KEY, expected == number
            if not key and expected == self._key_numbers[place]:
                return None
            try:
                tensors = cursor.decoder.decode(key, record.count, data, wanted, record.checksum)
            except BadFrameError:
                return None
            if wanted:
                cursor.last = record
                return tensors
            expected, record = expected + 1, records.record_after(cursor.file, record)
        return None

    def _scene(self, tensors: list[Tensor]) -> Gaussians:
        means, quats, log_scales, logits, sh = (tensor.to(self._device) for tensor in tensors)
        return Gaussians(means, quats, log_scales, logits, sh, **self._metadata)

    def _read_metadata(self) -> dict[str, Any]:
        if self._contents.notes is not None:
            return decode_metadata(self._path, self._contents.notes)
        lost = "its frame rate, origin and home view are lost to damage, and later frames may be"
        warnings.warn(f"{self._path}: {lost}.", SceneWarning, stacklevel=3)
        return {}


def describe_lost(lost: Sequence[range]) -> str:
    runs = [f"{r.start} to {r[-1]}" if len(r) > 1 else f"{r.start}" for r in lost]
    one = len(lost) == 1 and len(lost[0]) == 1
    subject = f"frame {runs[0]} is" if one else f"frames {', '.join(runs)} are"
    return f"{subject} lost: the file is cut short or damaged."
