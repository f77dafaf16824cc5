"""A folder of scenes as the frames of a video, in the order of the numbers in their names."""

import filecmp
import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise, zip_longest
from pathlib import Path

from ...splat.datasets.files import name_list
from ...splat.errors import InputError, require_known
from ...splat.io.reading import refusing_unreadable
from ..formats import FORMATS, scene_file
from .records import FPS_RANGE

_SUFFIXES = tuple(scene_format.suffix for scene_format in FORMATS)
_UNFINISHED = ".crdownload", ".download", ".part", ".partial"  # as browsers name a download
_RUN_VERSION = 1  # not written; a later one is the key "version" of metrics.json
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")  # a name may hold a time, such as 0.25
# Several numbers that count together: 12-59-58, 20240131_125958, or Unix seconds and a fraction.
_TIMESTAMP = re.compile(
    r"(?<![0-9])([0-9]{2}([-_.:])[0-9]{2}\2[0-9]{2}|[0-9]{2}h[0-9]{2}m[0-9]{2}"
    r"|20[0-9]{6}[-_T ][0-9]{6}|1[0-9]{9}_[0-9]+)(?![0-9])"
)
_COPY_PREFIX = re.compile(r"^(copy (\([0-9]+\) )?of )+")
_COPY_COUNTER = re.compile(r" ?\([0-9]+\)(?=\.|$)")
FrameKey = tuple[Decimal, ...]  # of a frame in time: its number, or the numbers of its timestamp


@dataclass(frozen=True)
class FrameFiles:
    paths: list[Path]
    notes: list[str]  # on gaps and on what was left out, a sentence each
    fps: float | None  # if a `train-video` run says


def frame_files(folder: Path) -> FrameFiles:
    """Lists the frames in a folder of scene files or scene folders, or in a video run."""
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
    frames, copies, outliers = _keyed(numbered)
    stride, notes = _gaps(order := sorted(frames))
    others = list(filter(has_number, others))
    left_out = {
        "as copies of other frames": copies,
        "as unlike the rest in name": outliers,
        "for want of a number in the name": [path for path in scenes if not has_number(path)],
        "for want of a scene in the folder": [path for path in others if path.is_dir()],
        "as unfinished downloads": [path for path in others if path.suffix in _UNFINISHED],
    }
    notes += [
        f"Left out, {why}: {name_list(sorted(path.name for path in paths))}."
        for why, paths in left_out.items()
        if paths
    ]
    # A run numbers every frame, so one that was thinned keeps its pace at a lower rate.
    return FrameFiles([frames[k] for k in order], notes, fps and max(fps / stride, FPS_RANGE[0]))


def _scenes_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """Returns a folder's scenes, and its other entries."""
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
    """Returns the name, without extension, that a written frame gets."""
    return f"frame_{number:05}"


def has_number(path: Path) -> bool:
    return _NUMBER.search(path.name) is not None


def _keyed(scenes: Sequence[Path]) -> tuple[dict[FrameKey, Path], list[Path], list[Path]]:
    """Returns the frames by the numbers in their names, the copies of them, and the scenes that are
    named unlike them. Refuses names that could be read in two ways."""
    sequence, outliers = _one_sequence(scenes)
    keys = _frame_keys(sequence)
    outliers += [path for path in sequence if path not in keys]
    frames: dict[FrameKey, Path] = {}
    copies = []
    for path in sorted(keys, key=lambda path: len(path.name)):  # a copy's name is the longer
        if (original := frames.setdefault(keys[path], path)) != path:
            _require_copy(path, original)
            copies.append(path)
    return frames, copies, outliers


def _one_sequence(scenes: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Returns the scenes whose names begin alike, and the lone ones beside them."""
    groups: dict[str, list[Path]] = defaultdict(list)
    for path in scenes:
        groups[_NUMBER.split(_plain_name(path))[0]].append(path)
    largest, *others = sorted(groups.values(), key=len, reverse=True)
    if others and (len(others[0]) > 1 or len(largest) == 1):
        cause = f"it belongs to another sequence than {largest[0].name}."
        raise InputError(others[0][0], cause, "Give each sequence a folder of its own.")
    return largest, [path for (path,) in others]


def _frame_keys(sequence: Sequence[Path]) -> dict[Path, FrameKey]:
    """Returns each frame's sort key. It is the first number that rises through all the names, as a
    counter does after a date, or else the first that differs. Some names may lack it."""
    names = {path: _plain_name(path) for path in sequence}
    present, numbers = set(names.values()), {}
    for path, name in names.items():
        original = _COPY_COUNTER.sub("", name)
        numbers[path] = tuple(
            map(Decimal, _NUMBER.findall(original if original in present else name))
        )
    columns = list(enumerate(zip_longest(*sorted(set(numbers.values())))))
    place = next((place for place, column in columns if len(set(column) - {None}) > 1), 0)
    end = place + 1
    if all(_TIMESTAMP.search(path.name) for path in sequence):
        # A number that comes before the timestamp is a take's or a camera's.
        stamp = _TIMESTAMP.search(sequence[0].name)
        if stamp and len(_NUMBER.findall(sequence[0].name[: stamp.start()])) <= place:
            end = min(map(len, numbers.values()))
    else:
        place = next((place for place, column in columns if _rises(column)), place)
        end = place + 1
    return {path: found[place:end] for path, found in numbers.items() if len(found) > place}


def _rises(column: Sequence[Decimal | None]) -> bool:
    return all(a is not None and b is not None and a < b for a, b in pairwise(column))


def _plain_name(path: Path) -> str:
    return _COPY_PREFIX.sub("", path.name.casefold())


def _require_copy(path: Path, original: Path) -> None:
    with refusing_unreadable(path, "Restore it, or remove it."):
        if filecmp.cmp(scene_file(path), scene_file(original), shallow=False):
            return
    cause = f"it has the same number as {original.name}, and other content."
    remedy = "Remove one of them: a folder holds one sequence, with one file for each frame."
    raise InputError(path, cause, remedy)


def _gaps(order: Sequence[FrameKey]) -> tuple[int, list[str]]:
    """Returns the stride of the numbering, and notes on it and on gaps. Timestamps have neither."""
    numbers = [number for key in order for number in key]
    if len(numbers) > len(order) or any(number != int(number) for number in numbers):
        return 1, []
    jumps = list(pairwise(map(int, numbers)))
    stride = math.gcd(*(after - before for before, after in jumps)) if len(jumps) > 1 else 1
    notes = []
    if stride > 1:
        notes.append(f"The numbering has gaps: it goes up by {stride}. The frames close up.")
    spans = [(a + stride, b - stride) for a, b in jumps if b - a > stride]
    if missing := [f"{first} to {last}" if last > first else f"{first}" for first, last in spans]:
        notes.append(f"The numbering has a gap: {name_list(missing)} missing. The rest close up.")
    return stride, notes
