"""The memory that loading takes beside the finished views, and how many threads that allows."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from PIL import Image

from ...raster.cpu.machine import default_machine
from .fit import FittedPhoto
from .plan import CapturePlan
from .store import memory_budget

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


def decoding_threads(photo_count: int, bytes_each: float) -> int:
    room = int(memory_budget() * IN_FLIGHT_SHARE / max(bytes_each, 1))
    return max(1, min(MAX_THREADS, default_machine().threads, photo_count, room))


def loading_threads(plan: CapturePlan) -> int:
    return decoding_threads(len(plan.photos), _most_for_one(plan))


def loading_bytes(plan: CapturePlan) -> int:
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


def _most_for_one(plan: CapturePlan) -> int:
    return max((_for_one(item, plan.downscale) for item in _largest(plan.photos)), default=0)


def _largest(photos: Iterable[FittedPhoto]) -> Iterable[FittedPhoto]:
    """One of each kind, so that few files are opened again."""
    return {
        (item.photo.path.suffix.lower(), item.has_alpha, item.photo.mask_path is None): item
        for item in sorted(photos, key=lambda item: item.lens.width * item.lens.height)
    }.values()


def _for_one(item: FittedPhoto, downscale: float) -> int:
    """The larger of its stages: decoding, and reading the mask. Undistorting works in tiles."""
    pixels, channels = item.lens.width * item.lens.height, 3 + item.has_alpha
    resized = channels * pixels / downscale**2
    masking = _MASK_BYTES * pixels * (item.photo.mask_path is not None)
    return round(max(decoding_bytes(item.photo.path, pixels, item.has_alpha), resized + masking))


def _view_pixels(item: FittedPhoto, downscale: float) -> int:
    return sum(face.camera.width * face.camera.height for face in item.faces(downscale))
