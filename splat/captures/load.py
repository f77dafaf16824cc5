"""Loading a capture, from a path to views in memory."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import InputError
from .capture import Capture, View
from .files import name_list
from .layout import read_reconstruction
from .locate import locate_photos
from .photos import UnreadableImageError
from .reconstruction import Points
from .views import FittedPhoto, ViewMaker, fit_photo
from .world import choose_origin, guess_up

HOLD_OUT_EVERY = 8  # the convention of the published benchmarks
_MAX_THREADS = 8
_PIXELS_IN_FLIGHT = 50_000_000  # at once; each takes 10 bytes to decode, 50 to undistort

Progress = Callable[[int, int], object]


def load_capture(
    path: str | os.PathLike[str],
    *,
    downscale: float = 1.0,
    hold_out: bool = False,
    max_side: int | None = None,
    on_progress: Progress | None = None,
) -> Capture:
    """Reads a COLMAP or transforms.json capture as pinhole views. Bad input raises InputError.

    Args:
        path: the capture's folder, a COLMAP model's folder, or a transforms file.
        downscale: divides each side of each photo; at least 1.
        hold_out: marks the capture's own test split, or else every 8th photo, as held out.
        max_side: raises `downscale` just enough that no photo's side is longer than this.
        on_progress: called in this thread with the photos done and their total.
    """
    if not 1 <= downscale < math.inf:
        raise InputError("downscale", f"{downscale} is not a factor of 1 or more.", "Try 1 or 2.")
    if max_side is not None and not max_side >= 1:
        raise InputError("max_side", f"{max_side} is not a length in pixels.", "Try 1600.")
    notes: list[str] = []
    try:
        reconstruction = read_reconstruction(Path(path).expanduser(), notes)
        photos = locate_photos(reconstruction, notes)
    except OSError as error:
        raise InputError(
            error.filename or path,
            f"cannot be read: {error.strerror}.",
            "Check the path and its permissions.",
        ) from error

    fitted: list[FittedPhoto] = []
    skipped: list[str] = []
    for photo in photos:
        try:
            fitted.append(fit_photo(photo, reconstruction.source))
        except UnreadableImageError as error:
            skipped.append(f"{photo.name} ({error})")
    factor = _limit_size(fitted, downscale, max_side, notes)
    loaded = _load_views(fitted, factor, skipped, on_progress)
    if not loaded:
        raise InputError(
            reconstruction.source,
            f"none of its photos can be used: {name_list(skipped, 3)}.",
            "Copy the photos again, and check their masks.",
        )
    notes += [f"Skipped {photo}." for photo in sorted(skipped)]
    if masked := sum(item.photo.mask_path is not None for item in loaded):
        notes.append(f"{masked} of {len(loaded)} photos have a mask.")
    if turned := sum(item.turn is not None for item in loaded):
        notes.append(f"{turned} of {len(loaded)} photos were turned upright to fit their cameras.")

    held_out = _held_out(list(loaded), reconstruction.source) if hold_out else set()
    points = _usable_points(reconstruction.points, notes)
    cameras = [view.camera for view in loaded.values()]
    origin = choose_origin(cameras, points.positions)
    x, y, z = origin.tolist()
    if origin.any():
        notes.append(f"Coordinates are relative to ({x}, {y}, {z}), to keep their precision.")
    views = tuple(
        replace(view, camera=view.camera.relative_to(origin), held_out=item in held_out)
        for item, view in loaded.items()
    )
    return Capture(
        views,
        points=(points.positions - origin).astype(np.float32),
        point_colors=points.colors,
        origin=(x, y, z),
        up=guess_up(cameras, [item.orientation for item in loaded]),
        notes=tuple(notes),
    )


def _limit_size(
    fitted: list[FittedPhoto], downscale: float, max_side: int | None, notes: list[str]
) -> float:
    longest = max((max(item.lens.width, item.lens.height) for item in fitted), default=0)
    if max_side is None or round(longest / downscale) <= max_side:
        return downscale
    factor = longest / max_side
    notes.append(f"Photos are downscaled by {factor:.4g}, from {longest} to {max_side} pixels.")
    return factor


def _load_views(
    fitted: list[FittedPhoto], factor: float, skipped: list[str], on_progress: Progress | None
) -> dict[FittedPhoto, View]:
    largest = max((item.lens.width * item.lens.height for item in fitted), default=1)
    threads = min(_MAX_THREADS, os.cpu_count() or 1, _PIXELS_IN_FLIGHT // largest)
    maker = ViewMaker(factor)
    loaded = {}
    pool = ThreadPoolExecutor(max(threads, 1))
    try:
        futures = {item: pool.submit(maker.view, item) for item in fitted}
        for done, (item, future) in enumerate(futures.items(), start=1):
            try:
                loaded[item] = future.result()
            except UnreadableImageError as error:
                skipped.append(f"{item.photo.name} ({error})")
            if on_progress:
                on_progress(done, len(fitted))
    finally:
        pool.shutdown(cancel_futures=True)  # an error or Ctrl-C does not wait for the rest
    return loaded


def _held_out(usable: list[FittedPhoto], source: Path) -> set[FittedPhoto]:
    own_split = {item for item in usable if item.photo.in_test_split}
    held_out = own_split or set(usable[::HOLD_OUT_EVERY])
    if len(held_out) == len(usable):
        raise InputError(
            source,
            "no photo is left to train on once the test photos are held out.",
            "Add photos, or train without evaluation.",
        )
    return held_out


def _usable_points(points: Points, notes: list[str]) -> Points:
    usable = points.finite()
    if dropped := len(points) - len(usable):
        notes.append(f"Dropped {dropped} of {len(points)} seed points, which are not finite.")
    if not usable:
        notes.append("The capture has no seed points.")
    return usable
