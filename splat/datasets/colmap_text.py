"""COLMAP's text model: a record to a line, and a second line of observations for each image."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ..errors import InputError
from .bad_records import BadRecord
from .colmap_image import ColmapImage
from .files import read_text
from .lens import Lens, lens_model, make_lens
from .reconstruction import Points

_STATED_COUNT = re.compile(r"^# Number of \w+: (\d{1,18})", re.MULTILINE)
# How Microsoft's C library prints what is not finite: -nan(ind), 1.#INF, -1.#IND00.
_NOT_FINITE = re.compile(r"[-+]?(nan\(\w*\)|1\.#\w+)", re.IGNORECASE)
_REMEDY = "Correct that line, or export the model again from COLMAP."


class _Lines:
    """The lines of one file that hold data. Errors name the current one."""

    def __init__(self, path: Path, layout: str) -> None:
        self.path = path
        self.layout = layout
        self.text = read_text(path)
        self.number = 0
        self.line = ""

    def __iter__(self) -> Iterator[str]:
        for number, line in enumerate(self.text.split("\n"), start=1):
            self.number, self.line = number, line.strip()
            if self.line and not self.line.startswith("#"):
                yield self.line

    def error(self, cause: str) -> InputError:
        return InputError(self.path, f"line {self.number}: {cause}", _REMEDY)

    def malformed(self) -> InputError:
        shown = self.line if len(self.line) <= 80 else self.line[:77] + "..."
        return self.error(f"expected {self.layout}, found {shown!r}.")

    def finish(self, count: int) -> None:
        # People delete records and leave the comment, so a low count alone proves nothing.
        stated = _STATED_COUNT.search(self.text, 0, 1024)
        if stated and count < int(stated[1]) and not self.text.endswith("\n"):
            raise InputError(
                self.path,
                f"is cut short: it ends in mid-line after {count:,} of {int(stated[1]):,} records.",
                "Copy the model again. If you removed records yourself, end it with a newline.",
            )


def _number(field: str) -> float:
    try:
        return float(field)
    except ValueError:
        if _NOT_FINITE.fullmatch(field):
            return math.nan
        raise


def _are_numbers(fields: Iterable[str]) -> bool:
    try:
        for field in fields:
            _number(field)
    except ValueError:
        return False
    return True


def _identifier(field: str) -> int:
    """A script that keeps its table in floats writes 7.0."""
    if not (value := _number(field)).is_integer():
        raise ValueError(field)
    return int(value)


def read_cameras(path: Path) -> dict[int, Lens | InputError]:
    lines = _Lines(path, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS[]")
    lenses: dict[int, Lens | InputError] = {}
    nameless = []
    for line in lines:
        identifier, *fields = line.split()
        try:
            camera_id = _identifier(identifier)
        except ValueError:
            nameless.append(lines.malformed())
            continue
        try:
            lens = _lens(lines, f"camera {camera_id}", fields)
        except InputError as error:
            lens = error
        if lenses.setdefault(camera_id, lens) != lens:
            lenses[camera_id] = lines.error(f"camera {camera_id} is defined twice.")
    lines.finish(len(lenses) + len(nameless))
    if len(nameless) > len(lenses):
        raise nameless[0]
    return lenses


def _lens(lines: _Lines, label: str, fields: list[str]) -> Lens:
    try:
        name, *rest = fields
        width, height, *numbers = map(_number, rest)
        size = round(width), round(height)  # an exporter that scales a camera leaves fractions
    except (ValueError, OverflowError):
        raise lines.malformed() from None
    model = lens_model(lines.path, label, name)
    names = model.parameters.split()
    if len(numbers) != len(names):
        raise lines.error(f"{name} takes {model.parameters}, not {len(numbers)} numbers.")
    return make_lens(lines.path, label, model, size, dict(zip(names, numbers, strict=True)))


def read_images(path: Path) -> list[ColmapImage | BadRecord]:
    lines = _Lines(path, "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME")
    images: list[ColmapImage | BadRecord] = []
    after_pose = False
    for line in lines:
        # Empty observation lines often get lost in editing, so lines are told apart by content.
        if after_pose and _is_observations(line):
            after_pose = False
            continue
        try:
            images.append(_image(line))
        except ValueError:
            last = line.rsplit(maxsplit=1)[-1]
            is_named = not _are_numbers([last])
            if after_pose and not is_named:  # damaged observations, which are never used
                after_pose = False
                continue
            images.append(BadRecord(last if is_named else "a photo", lines.malformed()))
        after_pose = True
    lines.finish(len(images))
    return images


def _image(line: str) -> ColmapImage:
    image_id, *pose, camera_id, name = line.split(maxsplit=9)
    if len(pose) != 7 or _identifier(image_id) < 0:
        raise ValueError(line)
    return ColmapImage(name, _identifier(camera_id), tuple(map(_number, pose)))


def _is_observations(line: str) -> bool:
    """Whether the line is numbers alone: triples of X, Y and POINT3D_ID, or too many for a pose."""
    fields = line.split()
    return (len(fields) % 3 == 0 or len(fields) > 12) and _are_numbers((*fields[:12], fields[-1]))


def read_points(path: Path) -> Points:
    """A line that cannot be read gives a point that is not finite."""
    lines = _Lines(path, "POINT3D_ID X Y Z R G B ERROR TRACK[]")
    rows, malformed = [], []
    for line in lines:
        try:
            x, y, z, red, green, blue = map(_number, line.split(maxsplit=7)[1:7])
            rows.append((x, y, z, red, green, blue))
        except ValueError:
            rows.append((math.nan,) * 6)
            malformed.append(lines.malformed())
    lines.finish(len(rows))
    if 2 * len(malformed) > len(rows):
        raise malformed[0]
    table = np.array(rows).reshape(-1, 6)
    colors = np.nan_to_num(table[:, 3:]).clip(0, 255)
    if colors.max(initial=0) <= 1 and (colors % 1).any():  # from a script that keeps them in 0..1
        colors *= 255
    return Points(table[:, :3], np.rint(colors).astype(np.uint8), path)
