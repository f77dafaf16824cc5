"""Loading a capture, from a path to views in memory."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import chain

import numpy as np

from .capture import Capture, View
from .consistency.check import reconcile
from .consistency.matching import Matcher
from .consistency.outliers import color_outliers, find_outliers
from .consistency.poses import lack_parallax
from .consistency.thumbnails import PosedPhotos, thumbnails_of
from .coordinates import ORIGIN_NOTE, choose_origin, guess_up, survey_up
from .images.checks import CheckedPhoto
from .images.decode import UnreadableImageError
from .images.views import ViewMaker
from .lenses.models import Lens
from .manifest import Manifest, build_manifest
from .memory import PixelStore, loading_threads, spill_note

Progress = Callable[[int, int], object]


def load_capture(
    path: str | os.PathLike[str],
    *,
    downscale: float = 1.0,
    hold_out: bool = False,
    max_side: int | None = None,
    on_progress: Progress | None = None,
) -> Capture:
    """Reads a capture in any known layout as pinhole views. Bad input raises InputError.

    Args:
        path: the capture's folder, a COLMAP model's folder, or a transforms file.
        downscale: divides each side of each photo; at least 1.
        hold_out: marks the capture's own test split, or else every 8th photo, as held out.
        max_side: raises `downscale` just enough that no view's side is longer than this.
        on_progress: called in this thread with the photos done and their total.
    """
    plan = repaired_manifest(build_manifest(path, downscale, max_side, hold_out))
    with closing(PixelStore(plan.reconstruction.source, plan.pixel_bytes())) as store:
        loaded = _load_views(plan, ViewMaker(plan.downscale, store.keep), on_progress)
    plan = without_outliers(plan, loaded)
    loaded = {item: loaded[item] for item in plan.photos}
    notes = plan.notes_on(list(loaded))
    if store.folder and store.spilled_bytes:
        notes.append(spill_note(store.spilled_bytes, store.folder))
    held_out = plan.held_out(list(loaded)) if hold_out else set()
    points = plan.points
    cameras = [
        replace(views[0].camera, world_to_camera=item.photo.world_to_camera)
        for item, views in loaded.items()
    ]
    origin = choose_origin(cameras, points.positions)
    x, y, z = origin.tolist()
    if origin.any():
        notes.append(f"{ORIGIN_NOTE} ({x}, {y}, {z}), to keep their precision.")
    views = tuple(
        replace(view, camera=view.camera.relative_to(origin), held_out=item in held_out)
        for item, own in loaded.items()
        for view in own
    )
    return Capture(
        views,
        points=(points.positions - origin).astype(np.float32),
        point_colors=points.colors,
        origin=(x, y, z),
        up=plan.reconstruction.up
        or survey_up(cameras, origin)
        or guess_up(cameras, [item.orientation for item in loaded]),
        notes=tuple(notes),
    )


def _load_views(
    plan: Manifest, maker: ViewMaker, on_progress: Progress | None
) -> dict[CheckedPhoto, list[View]]:
    """In the plan's order. Photos that cannot be decoded join its `skipped`."""
    by_lens: dict[Lens, list[CheckedPhoto]] = defaultdict(list)
    for item in plan.photos:
        by_lens[item.lens].append(item)
    loaded = {}
    pool = ThreadPoolExecutor(loading_threads(plan))
    try:
        futures = {item: pool.submit(maker.views, item) for item in chain(*by_lens.values())}
        for done, (item, future) in enumerate(futures.items(), start=1):
            try:
                loaded[item] = future.result()
            except UnreadableImageError as error:
                plan.skipped.append(f"{item.photo.name} ({error})")
                error.__traceback__ = error.__cause__ = error.__context__ = None  # they hold pixels
            if on_progress:
                on_progress(done, len(futures))
    finally:
        pool.shutdown(cancel_futures=True)  # an error or Ctrl-C does not wait for the rest
    return {item: loaded[item] for item in plan.photos if item in loaded}


def posed_photos(plan: Manifest) -> PosedPhotos:
    return PosedPhotos(
        plan.reconstruction.source,
        [item.photo.name for item in plan.photos],
        [item.lens for item in plan.photos],
        np.array([item.photo.world_to_camera for item in plan.photos]).reshape(-1, 4, 4),
        thumbnails_of(plan.photos),
        opengl_axes=plan.reconstruction.source.suffix.lower() == ".json",
    )


def repaired_manifest(plan: Manifest) -> Manifest:
    """With poses and seed points that fit the photos. Raises InputError if there are none."""
    photos = posed_photos(plan)
    repaired, points = reconcile(photos, plan.points, Matcher(photos.thumbnails), plan.notes)
    if lack_parallax(repaired, points):
        plan.notes.append("All cameras stand in one place, so the scene's depth is a guess.")
    if not points and plan.points:  # they are not to be counted as bad ones too
        plan = replace(plan, reconstruction=replace(plan.reconstruction, points=points))
    posed = [
        replace(item, photo=replace(item.photo, world_to_camera=pose))
        for item, pose in zip(plan.photos, repaired.poses, strict=True)
    ]
    return replace(plan, photos=posed, points=points)


def without_outliers(
    plan: Manifest, loaded: Mapping[CheckedPhoto, Sequence[View]] | None = None
) -> Manifest:
    """Misplaced cameras join `skipped`, and doubtful ones are named. Given the views of the photos
    that loaded, it tries every one of them against the seed points."""
    doubted = []
    if loaded is not None:
        plan = replace(plan, photos=list(loaded))
        doubted = color_outliers(plan.points, list(loaded.values()))
    photos = posed_photos(plan)
    strays = find_outliers(photos, plan.points, Matcher(photos.thumbnails), doubted)
    plan.notes.extend(strays.notes(photos.names))
    plan.skipped.extend(f"{photos.names[i]} ({why})" for i, why in strays.misplaced.items())
    kept = [item for index, item in enumerate(plan.photos) if index not in strays.misplaced]
    return replace(plan, photos=kept)
