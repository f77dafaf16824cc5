"""Which scenes of a folder are the frames of one video, and their order, by their names."""

import filecmp
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise, zip_longest
from pathlib import Path

from ...splat.datasets.files import name_list
from ...splat.errors import InputError
from ..formats import scene_file

_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")  # a name may hold a time, such as 0.25
# Several numbers that count together: 12-59-58, 20240131_125958, or Unix seconds and a fraction.
_TIMESTAMP = re.compile(
    r"(?<![0-9])([0-9]{2}([-_.:])[0-9]{2}\2[0-9]{2}|[0-9]{2}h[0-9]{2}m[0-9]{2}"
    r"|20[0-9]{6}[-_T ][0-9]{6}|1[0-9]{9}_[0-9]+)(?![0-9])"
)
_COPY_PREFIX = re.compile(r"^(copy (\([0-9]+\) )?of )+")
_COPY_COUNTER = re.compile(r" ?\([0-9]+\)(?=\.|$)")

Position = tuple[Decimal, ...]  # of a frame in time: its number, or the numbers of its timestamp


@dataclass(frozen=True)
class FrameOrder:
    paths: list[Path]
    stride: int  # how far the numbers go up from frame to frame
    notes: list[str]  # on gaps and on what was left out, a sentence each


def has_number(path: Path) -> bool:
    return _NUMBER.search(path.name) is not None


def order_frames(scenes: Sequence[Path]) -> FrameOrder:
    """Each scene has a number in its name. Refuses what could be read in two ways."""
    sequence, strays = _one_sequence(scenes)
    positions = _positions(sequence)
    strays += [path for path in sequence if path not in positions]
    frames: dict[Position, Path] = {}
    copies = []
    for path in sorted(positions, key=lambda path: len(path.name)):  # a copy's name is the longer
        if (original := frames.setdefault(positions[path], path)) != path:
            _require_copy(path, original)
            copies.append(path)
    order = sorted(frames)
    stride, notes = _gaps(order)
    for paths, why in (copies, "as copies of other frames"), (strays, "as unlike the rest in name"):
        if paths:
            notes.append(f"Left out, {why}: {name_list(sorted(path.name for path in paths))}.")
    return FrameOrder([frames[position] for position in order], stride, notes)


def _one_sequence(scenes: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The scenes whose names begin alike, and the lone ones beside them."""
    groups: dict[str, list[Path]] = defaultdict(list)
    for path in scenes:
        groups[_NUMBER.split(_plain_name(path))[0]].append(path)
    largest, *others = sorted(groups.values(), key=len, reverse=True)
    if others and (len(others[0]) > 1 or len(largest) == 1):
        cause = f"it belongs to another sequence than {largest[0].name}."
        raise InputError(others[0][0], cause, "Give each sequence a folder of its own.")
    return largest, [path for (path,) in others]


def _positions(sequence: Sequence[Path]) -> dict[Path, Position]:
    """A frame's number is the first that rises through all the names, as a counter does after a
    date, or else the first that differs between them. Some names may lack it."""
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
    try:
        if filecmp.cmp(scene_file(path), scene_file(original), shallow=False):
            return
    except OSError as error:
        cause = f"cannot be read: {error.strerror}."
        raise InputError(error.filename or path, cause, "Restore it, or remove it.") from error
    cause = f"it has the same number as {original.name}, and other content."
    remedy = "Remove one of them: a folder holds one sequence, with one file for each frame."
    raise InputError(path, cause, remedy)


def _gaps(order: Sequence[Position]) -> tuple[int, list[str]]:
    """The stride, and notes on it and on missing numbers. Times have neither."""
    numbers = [number for position in order for number in position]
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
