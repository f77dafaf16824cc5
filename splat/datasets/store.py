"""Where a capture's pixels are kept: in memory up to a budget, and past it in a mapped file."""

import mmap
import os
import re
import shutil
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..errors import InputError
from ..io.memory_limit import total_memory

MEMORY_SHARE = 0.25  # of the machine's; the Gaussians and the pictures in flight need the rest
_SPARE_DISK = 1 << 30  # left free, for the run's own results
_REMEDY = "Use smaller photos (--downscale), or set TMPDIR to a folder on a disk with room."


def memory_budget() -> int:
    """The bytes that photos may take in memory."""
    return int(total_memory() * MEMORY_SHARE)


def spill_folder(source: Path, needed: int) -> Path:
    """A temporary folder with room for `needed` bytes, on a real disk. `source` is for messages."""
    usual = Path(tempfile.gettempdir())
    rooms = {}
    for folder in usual, Path("/var/tmp"), Path("~/.cache").expanduser():
        if os.access(folder, os.W_OK) and not _is_in_memory(folder):
            rooms[folder] = shutil.disk_usage(folder).free - _SPARE_DISK
            if rooms[folder] >= needed:
                return folder
    room = ", ".join(f"{folder} has {max(free, 0) / 1e9:.1f}" for folder, free in rooms.items())
    cause = f"its photos do not fit in memory, and need {needed / 1e9:.1f} GB of temporary space"
    raise InputError(
        source, f"{cause}: {room or f'{usual} is no disk that can be written'}.", _REMEDY
    )


def spill_note(size: int, folder: Path) -> str:
    return (
        f"{size / 1e9:.1f} GB of photos do not fit in memory, and are kept in a temporary file in"
        f" {folder}; --downscale would train faster."
    )


class _Spill(mmap.mmap):
    """The file's mapping, which lives as long as an array does."""


class PixelStore:
    """Takes arrays from any thread. The file has no name, so it goes when the process does."""

    def __init__(self, source: Path, expected_bytes: int) -> None:
        self._room = memory_budget()
        self._beyond = expected_bytes - self._room
        self.folder = spill_folder(source, self._beyond) if self._beyond > 0 else None
        self.spilled_bytes = 0
        self._capacity = expected_bytes  # the file is sparse, so what is not used costs nothing
        self._lock = threading.Lock()
        self._spill: tuple[BinaryIO, _Spill] | None = None

    def keep(self, array: np.ndarray) -> np.ndarray:
        """`array`, or an equal one that lies in the file. It is uint8 and contiguous."""
        with self._lock:
            full = self.spilled_bytes + array.nbytes > self._capacity
            if self.folder is None or array.nbytes <= self._room or full:
                self._room -= array.nbytes
                return array
            try:
                return self._write(array)
            except OSError as error:
                cause = (
                    f"the photos that do not fit in memory cannot be kept here: {error.strerror}."
                )
                raise InputError(self.folder, cause, _REMEDY) from error

    def close(self) -> None:
        """The arrays stay valid."""
        if self._spill:
            with suppress(OSError):  # a failed write has been reported
                self._spill[0].close()

    def _write(self, array: np.ndarray) -> np.ndarray:
        if self._spill is None:
            file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115 (`close` does)
            file.truncate(self._capacity)
            self._spill = file, _Spill(file.fileno(), self._capacity)
        file, mapping = self._spill
        # Through the mapping, a full disk would be a crash and not an error.
        file.write(array.data)
        file.flush()
        self.spilled_bytes += array.nbytes
        return np.ndarray(array.shape, np.uint8, mapping, self.spilled_bytes - array.nbytes)


def release_pages(array: np.ndarray) -> None:
    """If `array` lies in a store's file, hands all that was read of the file back to the system.

    The system would take it when short, but until then it would count as this process's memory.
    """
    if isinstance(array.base, _Spill) and hasattr(mmap, "MADV_DONTNEED"):
        array.base.madvise(mmap.MADV_DONTNEED)


def _is_in_memory(folder: Path) -> bool:
    with suppress(OSError):
        mounts = re.findall(r"^\S+ (\S+) (\S+)", Path("/proc/mounts").read_text("latin-1"), re.M)
        kinds = {Path(point): kind for point, kind in mounts}
        folder = folder.resolve()
        kind = next((kinds[path] for path in (folder, *folder.parents) if path in kinds), "")
        return kind in ("tmpfs", "ramfs")
    return False
