"""Where a capture's pixels are kept: in memory up to a budget, and past it in a mapped file."""

import mmap
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from ...raster.cpu.machine import default_machine
from ..errors import InputError
from ..io.memory import total_memory
from .images.checks import CheckedPhoto
from .manifest import Manifest

MEMORY_SHARE = 0.25  # of the machine's; the Gaussians and the pictures in flight need the rest
_SPARE_DISK = 1 << 30  # left free, for the run's own results
_REMEDY = "Use smaller photos (--downscale), or set TMPDIR to a folder on a disk with room."
MAX_THREADS = 16
IN_FLIGHT_SHARE = 0.25  # of the photos' budget, for those that are being decoded
# Bytes for each pixel of a photo.
STORED_BYTES = 4  # Pillow's picture, which pads RGB
PLAIN_BYTES = STORED_BYTES + 3  # and the array that is made of it
_COEFFICIENT_BYTES = 2  # for each sample of a progressive JPEG, until its last scan
_DECODER_BYTES = {"WEBP": 12, "AVIF": 7, "HEIF": 7, "JPEG2000": 16}  # their own whole copies
_MASK_BYTES = 5  # a mask's picture, its array, and its thresholding
# Bytes for each pixel of an undistorted view.
_MAP_BYTES = 9  # where it lies in the photo, and whether it does
_MAPS_KEPT = 2  # ViewMaker's, of the latest lenses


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


def decoding_threads(photo_count: int, bytes_each: float) -> int:
    room = int(memory_budget() * IN_FLIGHT_SHARE / max(bytes_each, 1))
    return max(1, min(MAX_THREADS, default_machine().threads, photo_count, room))


def loading_threads(plan: Manifest) -> int:
    return decoding_threads(len(plan.photos), _most_for_one(plan))


def loading_bytes(plan: Manifest) -> int:
    """At the peak, when every thread has one of the costliest photos."""
    of_lenses = {item.lens: item for item in plan.photos if item.lens.distortion}.values()
    maps = sorted(_MAP_BYTES * _view_pixels(item, plan.downscale) for item in of_lenses)
    each = _most_for_one(plan)
    threads = decoding_threads(len(plan.photos), each)
    return threads * each + sum(maps[-max(_MAPS_KEPT, threads) :])


def decoding_bytes(path: Path, pixels: int, has_alpha: bool) -> int:
    """Of `decode_photo`, with its result."""
    each = PLAIN_BYTES + has_alpha
    with suppress(OSError), Image.open(path) as image:  # a damaged one is told of elsewhere
        each = max(each, STORED_BYTES + _DECODER_BYTES.get(image.format or "", 0))
        if image.info.get("progressive"):
            each = max(each, STORED_BYTES + _COEFFICIENT_BYTES * _samples(image))
        if any(";16" in str(tile.args) for tile in image.tile[:1]):  # its low bytes, to convert
            each += STORED_BYTES
    return round(each * pixels)


def _samples(jpeg: Image.Image) -> float:
    """For each pixel. Chroma usually has fewer than luma."""
    counts = [across * down for _, across, down, _ in getattr(jpeg, "layer", [])] or [1]
    return sum(counts) / max(counts)


def _most_for_one(plan: Manifest) -> int:
    return max((_for_one(item, plan.downscale) for item in _largest(plan.photos)), default=0)


def _largest(photos: Iterable[CheckedPhoto]) -> Iterable[CheckedPhoto]:
    """One of each kind, so that few files are opened again."""
    return {
        (item.photo.path.suffix.lower(), item.has_alpha, item.photo.mask_path is None): item
        for item in sorted(photos, key=lambda item: item.lens.width * item.lens.height)
    }.values()


def _for_one(item: CheckedPhoto, downscale: float) -> int:
    """The larger of its stages: decoding, and reading the mask. Undistorting works in tiles."""
    pixels, channels = item.lens.width * item.lens.height, 3 + item.has_alpha
    resized = channels * pixels / downscale**2
    masking = _MASK_BYTES * pixels * (item.photo.mask_path is not None)
    return round(max(decoding_bytes(item.photo.path, pixels, item.has_alpha), resized + masking))


def _view_pixels(item: CheckedPhoto, downscale: float) -> int:
    return sum(face.camera.width * face.camera.height for face in item.faces(downscale))
