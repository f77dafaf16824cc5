"""A folder of scenes as the frames of a video, in the order of the numbers in their names."""

import json
from dataclasses import dataclass
from pathlib import Path

from ...splat.datasets.files import name_list
from ...splat.errors import InputError, require_known
from ..formats import FORMATS, scene_file
from .contents import FPS_RANGE
from .frame_names import has_number, order_frames

_SUFFIXES = tuple(scene_format.suffix for scene_format in FORMATS)
_UNFINISHED = ".crdownload", ".download", ".part", ".partial"  # as browsers name a download
_RUN_VERSION = 1  # not written; a later one is the key "version" of metrics.json


@dataclass(frozen=True)
class FrameFiles:
    paths: list[Path]
    notes: list[str]  # on gaps and on what was left out, a sentence each
    fps: float | None  # if a `train-video` run says


def frame_files(folder: Path) -> FrameFiles:
    """Of a folder of scene files or of scenes' folders, or of a `train-video` run."""
    (scenes, others), fps = _scenes_in(folder), None
    is_run = (folder / "metrics.json").exists() or not any(map(has_number, scenes))
    if is_run and (folder / "frames").is_dir():
        (scenes, others), fps = _scenes_in(folder / "frames"), _fps_of_run(folder)
    if not (numbered := list(filter(has_number, scenes))):
        cause = (
            "it holds no scenes with a number in their names." if scenes else "it holds no scenes."
        )
        remedy = (
            f"Give a folder of frames such as f1.ply, f2.ply. They may be {', '.join(_SUFFIXES)}."
        )
        raise InputError(folder, cause, remedy)
    order = order_frames(numbered)
    others = list(filter(has_number, others))
    left_out = {
        "for want of a number in the name": [path for path in scenes if not has_number(path)],
        "for want of a scene in the folder": [path for path in others if path.is_dir()],
        "as unfinished downloads": [path for path in others if path.suffix in _UNFINISHED],
    }
    notes = order.notes + [
        f"Left out, {why}: {name_list([path.name for path in paths])}."
        for why, paths in left_out.items()
        if paths
    ]
    # A run numbers every frame, so one that was thinned keeps its pace at a lower rate.
    return FrameFiles(order.paths, notes, fps and max(fps / order.stride, FPS_RANGE[0]))


def _scenes_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """And what else it holds."""
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        cause = f"cannot be read as a folder: {error.strerror}."
        raise InputError(folder, cause, "Give a folder with a scene for each frame.") from error
    scenes = dict.fromkeys(filter(_is_scene, entries))
    return list(scenes), [path for path in entries if path not in scenes]


def _is_scene(path: Path) -> bool:
    try:
        return scene_file(path) != path or path.name.lower().endswith(_SUFFIXES)
    except InputError:  # a folder of something else
        return False


def _fps_of_run(folder: Path) -> float | None:
    path = folder / "metrics.json"
    try:
        metrics = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        return None
    require_known(path, metrics.get("version"), _RUN_VERSION)
    fps = metrics.get("fps")
    if isinstance(fps, int | float) and FPS_RANGE[0] <= fps <= FPS_RANGE[1]:
        return float(fps)
    return None


def frame_stem(number: int) -> str:
    """What the commands call a frame that they write."""
    return f"frame_{number:05}"
