"""Loading a capture, from a path to views in memory."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain

import numpy as np

from ..notes import Note
from .capture import Capture, View
from .consistency.check import lack_parallax, reconcile
from .consistency.outliers import color_outliers, find_outliers
from .coordinates import ORIGIN_NOTE, aerial_up, choose_origin, guess_up
from .images.checks import CheckedPhoto
from .images.decode import decode_all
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
    items, threads = [*chain(*by_lens.values())], loading_threads(manifest)
    loaded, failures = decode_all(maker.views, items, threads, on_progress or (lambda *_: None))
    manifest.skipped.extend(f"{item.photo.name} ({why})" for item, why in failures.items())
    return {item: loaded[item] for item in manifest.photos if item in loaded}


def repaired_manifest(manifest: Manifest) -> Manifest:
    """Returns the manifest with poses and seed points that agree with the photos. Raises InputError
    if they disagree and no repair is clear."""
    repaired, points = reconcile(manifest.posed(), manifest.points, manifest.notes)
    if lack_parallax(repaired, points):
        fact = "All cameras stand in one place, so the scene's depth is a guess."
        remedy = "It looks right only from there. Step sideways between photos."
        manifest.notes.append(Note(fact, remedy))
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
    photos = manifest.posed()
    outliers = find_outliers(photos, manifest.points, doubted)
    manifest.notes.extend(outliers.notes(photos.names))
    manifest.skipped.extend(
        Note(f"{photos.names[i]} ({why})", "To use it, solve the poses again.")
        for i, why in outliers.misplaced.items()
    )
    kept = [item for index, item in enumerate(manifest.photos) if index not in outliers.misplaced]
    return replace(manifest, photos=kept)
