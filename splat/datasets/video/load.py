"""Opening footage, whatever its layout, and streaming its frames."""

import math
import os
import re
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..bad_records import BadRecord, refuse_if_most
from ..capture import Capture, View
from ..files import name_list
from ..llff import FILE_NAME as POSES_BOUNDS
from ..locate import NoModelError
from ..plan import HOLD_OUT_EVERY
from ..world import choose_origin, guess_up
from . import panoptic
from .checking import reconciled
from .feed import Feed, Opening, feeds_of, open_camera
from .neural_video import read_neural_video
from .posed import read_posed
from .reels import ImageReel, Lost, Picture, Reel, VideoReel, open_reel
from .rig import Rig, RigCamera
from .timeline import synchronise

FEWEST_CAMERAS = 2
_THREADS = min(8, os.cpu_count() or 1)
_SAME_RATE = 0.002  # 29.97 passes for 30
_LAYOUTS = (
    f"{panoptic.FILE_NAME} with ims/, {POSES_BOUNDS} with videos, or a COLMAP model or a"
    " transforms.json with a video or a folder of frames for each image"
)


@dataclass(frozen=True, eq=False)
class Footage:
    source: Path
    first: Capture  # of the first frame; a view is named after its camera
    feeds: list[Feed]  # in the order of those views
    fps: float | None

    def __len__(self) -> int:
        return len(self.feeds[0].numbers)

    def frames(self, start: int) -> Generator[list[View | Lost]]:
        """Each camera's view, for each frame from `start`. Only one frame is held at a time."""
        with ExitStack() as stack:
            streams = [stack.enter_context(closing(feed.views(start))) for feed in self.feeds]
            pool = stack.enter_context(ThreadPoolExecutor(_THREADS))
            for _ in range(start, len(self)):
                yield list(pool.map(next, streams))


def load_footage(
    path: Path,
    *,
    frames: int | None = None,
    downscale: float | None = None,
    max_side: float = math.inf,
    hold_out: bool = False,
) -> Footage:
    """At most `frames`. Without `downscale`, pictures are shrunk to `max_side`."""
    if downscale is not None and not 1 <= downscale < math.inf:
        raise InputError("--downscale", f"{downscale} is not a factor of 1 or more.", "Try 1 or 2.")
    try:
        return _load(path, frames, downscale, max_side, hold_out)
    except OSError as error:
        cause, remedy = f"cannot be read: {error.strerror}.", "Check the path and its permissions."
        raise InputError(error.filename or path, cause, remedy) from error


def _load(
    path: Path, frames: int | None, downscale: float | None, max_side: float, hold_out: bool
) -> Footage:
    notes: list[str] = []
    rig = _read_rig(path, notes)
    cameras = sorted(rig.cameras, key=lambda camera: _natural(camera.posed.name))
    bad = list(rig.bad)
    _require_most(bad, len(cameras))
    _require_enough(len(cameras), rig, "lists")
    held_out = _held_out(cameras) if hold_out else set()
    openings = _open(_reels(cameras, frames, bad), rig.source, frames, bad, notes)
    _require_most(bad, len(openings))
    notes += [f"Camera {record.name} is left out: {record.reason}." for record in bad]
    openings, points = reconciled(openings, rig.points.finite(), rig.source, notes)
    if downscale is None:
        longest = max(max(opening.picture.shape[:2]) for opening in openings)
        downscale = float(math.ceil(longest / max_side) or 1)
        if downscale > 1:
            notes.append(f"Frames are downscaled by {downscale:g}, from {longest} pixels.")
    feeds, pictures = [], []
    for opening in openings:
        own = feeds_of(opening, downscale)
        feeds += [replace(feed, held_out=opening.posed.name in held_out) for feed in own]
        pictures += [opening.picture] * len(own)
    training = [feed.camera for feed in feeds if not feed.held_out]
    _require_enough(len(training), rig, "leaves for training")
    if not points:
        notes.append("The footage has no seed points.")
    origin = choose_origin(training, points.positions)
    feeds = [replace(feed, camera=feed.camera.relative_to(origin)) for feed in feeds]
    first = Capture(
        tuple(f.view(picture, f.numbers[0]) for f, picture in zip(feeds, pictures, strict=True)),
        (points.positions - origin).astype(np.float32),
        points.colors,
        origin=tuple(origin.tolist()),
        up=guess_up(training, [1] * len(training)),
        notes=tuple(notes),
    )
    timed = _usual_rate([feed.reel for feed in feeds])
    return Footage(rig.source, first, feeds, timed and timed.fps)


def _reels(
    cameras: list[RigCamera], frames: int | None, bad: list[BadRecord]
) -> dict[RigCamera, Reel]:
    """Cameras whose frames cannot be opened, or come at another rate, are added to `bad`."""
    with ThreadPoolExecutor(_THREADS) as pool:
        futures = {camera: pool.submit(_reel, camera, frames) for camera in cameras}
    reels = {}
    for camera, future in futures.items():
        try:
            reels[camera] = future.result()
        except InputError as error:
            bad.append(BadRecord(camera.posed.name, error))
    usual = _usual_rate([*reels.values()])
    for camera, reel in [*reels.items()]:
        if usual and reel.fps and not math.isclose(reel.fps, usual.fps, rel_tol=_SAME_RATE):
            cause = f"has {reel.fps:g} frames a second, but {usual.path.name} has {usual.fps:g}."
            error = InputError(reel.path, cause, "Convert the videos to one frame rate.")
            bad.append(BadRecord(camera.posed.name, error))
            del reels[camera]
    _require_most(bad, len(reels))
    return reels


def _open(
    opened: dict[RigCamera, Reel],
    source: Path,
    frames: int | None,
    bad: list[BadRecord],
    notes: list[str],
) -> list[Opening]:
    """Of the cameras that have a first frame. Those that it does not fit are added to `bad`."""
    cameras, reels = [*opened], [*opened.values()]
    with ThreadPoolExecutor(_THREADS) as pool:
        listed = {c.posed.name: reel.numbers for c, reel in zip(cameras, reels, strict=True)}
        timeline = [numbers[:frames] for numbers in synchronise(listed, notes).values()]
        if not timeline[0]:
            cause = "no frame is in more than half of the cameras."
            raise InputError(source, cause, "Number the frames alike in all of them.")
        pictures = list(pool.map(_first_picture, reels, timeline))
    if frames and len(timeline[0]) < frames:
        notes.append(f"The footage has only {len(timeline[0])} frames.")
    openings, lost = [], []
    for camera, reel, numbers, picture in zip(cameras, reels, timeline, pictures, strict=True):
        if isinstance(picture, Lost):
            lost.append(picture.reason)
            why = f"for want of a first frame: {picture.reason}"
            notes.append(f"Camera {camera.posed.name} is left out, {why}.")
            continue
        try:
            openings.append(open_camera(camera.posed, reel, numbers, picture))
        except InputError as error:
            bad.append(BadRecord(camera.posed.name, error))
    if 2 * len(lost) >= len(cameras):
        cause = f"{len(lost)} cameras have no first frame: {name_list(lost, 2)}."
        raise InputError(source, cause, "Copy the footage again.")
    return openings


def _first_picture(reel: Reel, numbers: list[int | None]) -> Picture:
    with closing(reel.pictures(numbers[:1])) as pictures:
        return next(pictures)


def _read_rig(path: Path, notes: list[str]) -> Rig:
    for name, read in (
        (panoptic.FILE_NAME, panoptic.read_panoptic),
        (POSES_BOUNDS, read_neural_video),
    ):
        if (file := path if path.name == name else path / name).is_file():
            return read(file, notes)
    remedy = f"Give a folder that holds {_LAYOUTS}."
    if not path.is_dir() and path.suffix.lower() != ".json":
        cause = (
            "is one file, and each camera needs its own." if path.exists() else "does not exist."
        )
        raise InputError(path, cause, remedy)
    try:
        return read_posed(path, notes)
    except NoModelError as error:
        raise InputError(path, "holds no camera poses.", remedy) from error


def _reel(camera: RigCamera, limit: int | None) -> Reel:
    path = camera.posed.path
    return open_reel(path, limit) if camera.files is None else ImageReel(path, camera.files)


def _held_out(cameras: list[RigCamera]) -> set[str]:
    own = {camera.posed.name for camera in cameras if camera.posed.in_test_split}
    return own or set(sorted(camera.posed.name for camera in cameras)[::HOLD_OUT_EVERY])


def _require_enough(count: int, rig: Rig, verb: str) -> None:
    if count < FEWEST_CAMERAS:
        cause = f"{verb} {count} of the {FEWEST_CAMERAS} cameras that depth needs at the least."
        raise InputError(rig.source, cause, "Add cameras, or train without --eval.")


def _require_most(bad: list[BadRecord], good: int) -> None:
    """If the bad cameras leave too few, their cause is the one to tell."""
    refuse_if_most(bad, good, "cameras")
    if bad and good < FEWEST_CAMERAS:
        raise bad[0].error


def _usual_rate(reels: list[Reel]) -> VideoReel | None:
    """The video with the median frame rate."""
    videos = sorted((reel for reel in reels if isinstance(reel, VideoReel)), key=lambda r: r.fps)
    return videos[len(videos) // 2] if videos else None


def _natural(name: str) -> list[tuple[str, int]]:
    """So that 2 comes before 10."""
    return [(text, int(number or 0)) for text, number in re.findall(r"([^0-9]*)([0-9]*)", name)]
