"""Loading a capture, from a path to views in memory."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import chain

import numpy as np

from ..notes import Note
from .capture import Capture, View
from .consistency.check import reconcile
from .consistency.matching import Matcher
from .consistency.outliers import color_outliers, find_outliers
from .consistency.poses import lack_parallax
from .consistency.thumbnails import PosedPhotos, thumbnails_of
from .coordinates import ORIGIN_NOTE, aerial_up, choose_origin, guess_up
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
    manifest = repaired_manifest(build_manifest(path, downscale, max_side, hold_out))
    with closing(PixelStore(manifest.reconstruction.source, manifest.pixel_bytes())) as store:
        loaded = _load_views(manifest, ViewMaker(manifest.downscale, store.keep), on_progress)
    manifest = without_outliers(manifest, loaded)
    loaded = {item: loaded[item] for item in manifest.photos}
    notes = manifest.all_notes(list(loaded))
    if store.folder and store.spilled_bytes:
        notes.append(spill_note(store.spilled_bytes, store.folder))
    held_out = manifest.held_out(list(loaded)) if hold_out else set()
    points = manifest.points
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
        up=manifest.reconstruction.up
        or aerial_up(cameras, origin)
        or guess_up(cameras, [item.orientation for item in loaded]),
        notes=tuple(notes),
    )


def _load_views(
    manifest: Manifest, maker: ViewMaker, on_progress: Progress | None
) -> dict[CheckedPhoto, list[View]]:
    """Decodes the photos in parallel, and returns their views in the manifest's order. Photos that
    cannot be decoded are added to its `skipped`."""
    by_lens: dict[Lens, list[CheckedPhoto]] = defaultdict(list)
    for item in manifest.photos:
        by_lens[item.lens].append(item)
    loaded = {}
    pool = ThreadPoolExecutor(loading_threads(manifest))
    try:
        futures = {item: pool.submit(maker.views, item) for item in chain(*by_lens.values())}
        for done, (item, future) in enumerate(futures.items(), start=1):
            try:
                loaded[item] = future.result()
            except UnreadableImageError as error:
                manifest.skipped.append(f"{item.photo.name} ({error})")
                error.__traceback__ = error.__cause__ = error.__context__ = None  # they hold pixels
            if on_progress:
                on_progress(done, len(futures))
    finally:
        pool.shutdown(cancel_futures=True)  # an error or Ctrl-C does not wait for the rest
    return {item: loaded[item] for item in manifest.photos if item in loaded}


def posed_photos(manifest: Manifest) -> PosedPhotos:
    """Returns the manifest's photos in the form that the consistency checks take."""
    return PosedPhotos(
        manifest.reconstruction.source,
        [item.photo.name for item in manifest.photos],
        [item.lens for item in manifest.photos],
        np.array([item.photo.world_to_camera for item in manifest.photos]).reshape(-1, 4, 4),
        thumbnails_of(manifest.photos),
        opengl_axes=manifest.reconstruction.source.suffix.lower() == ".json",
    )


def repaired_manifest(manifest: Manifest) -> Manifest:
    """Returns the manifest with poses and seed points that agree with the photos. Raises InputError
    if they disagree and no repair is clear."""
    photos = posed_photos(manifest)
    repaired, points = reconcile(
        photos, manifest.points, Matcher(photos.thumbnails), manifest.notes
    )
    if lack_parallax(repaired, points):
        fact = "All cameras stand in one place, so the scene's depth is a guess."
        manifest.notes.append(
            Note(fact, "It holds up only from there. Step sideways between photos.")
        )
    if not points and manifest.points:  # or the dropped points would be counted as not finite
        manifest = replace(manifest, reconstruction=replace(manifest.reconstruction, points=points))
    posed = [
        replace(item, photo=replace(item.photo, world_to_camera=pose))
        for item, pose in zip(manifest.photos, repaired.poses, strict=True)
    ]
    return replace(manifest, photos=posed, points=points)


def without_outliers(
    manifest: Manifest, loaded: Mapping[CheckedPhoto, Sequence[View]] | None = None
) -> Manifest:
    """Skips photos whose cameras are misplaced, and notes the doubtful ones. Given the `loaded`
    views, it also tests each of them against the seed points."""
    doubted = []
    if loaded is not None:
        manifest = replace(manifest, photos=list(loaded))
        doubted = color_outliers(manifest.points, list(loaded.values()))
    photos = posed_photos(manifest)
    outliers = find_outliers(photos, manifest.points, Matcher(photos.thumbnails), doubted)
    manifest.notes.extend(outliers.notes(photos.names))
    manifest.skipped.extend(
        Note(f"{photos.names[i]} ({why})", "To use it, solve the poses again.")
        for i, why in outliers.misplaced.items()
    )
    kept = [item for index, item in enumerate(manifest.photos) if index not in outliers.misplaced]
    return replace(manifest, photos=kept)
