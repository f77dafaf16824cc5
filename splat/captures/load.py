"""Loading a capture, from a path to views in memory."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from .capture import Capture, View
from .photos import UnreadableImageError
from .plan import plan_capture
from .views import FittedPhoto, ViewMaker
from .world import choose_origin, guess_up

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
    plan = plan_capture(path, downscale, max_side)
    loaded = _load_views(plan.photos, plan.downscale, plan.skipped, on_progress)
    notes = plan.notes_on(list(loaded))
    held_out = plan.held_out(list(loaded)) if hold_out else set()
    points = plan.points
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
