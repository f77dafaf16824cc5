"""COLMAP's text model: a record to a line, and a second line of observations for each image."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..errors import InputError
from .colmap_image import ColmapImage
from .files import read_text
from .lens import Lens, lens_model, make_lens
from .reconstruction import Points

_STATED_COUNT = re.compile(r"^# Number of \w+: (\d{1,18})", re.MULTILINE)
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


def read_cameras(path: Path) -> dict[int, Lens]:
    lines = _Lines(path, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS[]")
    lenses = {}
    for line in lines:
        try:
            identifier, name, width, height, *parameters = line.split()
            camera_id, size = int(identifier), (int(width), int(height))
            numbers = [float(parameter) for parameter in parameters]
        except ValueError:
            raise lines.malformed() from None
        label = f"camera {camera_id}"
        model = lens_model(path, label, name)
        names = model.parameters.split()
        if len(numbers) != len(names):
            raise lines.error(f"{name} takes {model.parameters}, not {len(numbers)} numbers.")
        lens = make_lens(path, label, model, size, dict(zip(names, numbers, strict=True)))
        if lenses.setdefault(camera_id, lens) != lens:
            raise lines.error(f"{label} is defined twice.")
    lines.finish(len(lenses))
    return lenses


def read_images(path: Path) -> list[ColmapImage]:
    lines = _Lines(path, "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME")
    images = []
    after_pose = False
    for line in lines:
        # Empty observation lines often get lost in editing, so lines are told apart by content.
        if after_pose and _is_observations(line):
            after_pose = False
            continue
        try:
            image_id, *pose, camera_id, name = line.split(maxsplit=9)
            if len(pose) != 7 or not image_id.isdigit():
                raise ValueError
            images.append(ColmapImage(name, int(camera_id), tuple(map(float, pose))))
        except ValueError:
            raise lines.malformed() from None
        after_pose = True
    lines.finish(len(images))
    return images


def _is_observations(line: str) -> bool:
    """Whether the line is triples of X, Y and POINT3D_ID."""
    fields = line.split()
    return len(fields) % 3 == 0 and all(
        re.fullmatch(r"[-+.\deE]+", field) for field in (*fields[:12], fields[-1])
    )


def read_points(path: Path) -> Points:
    lines = _Lines(path, "POINT3D_ID X Y Z R G B ERROR TRACK[]")
    rows = []
    for line in lines:
        try:
            x, y, z, red, green, blue = map(float, line.split(maxsplit=7)[1:7])
        except ValueError:
            raise lines.malformed() from None
        rows.append((x, y, z, red, green, blue))
    lines.finish(len(rows))
    table = np.array(rows).reshape(-1, 6)
    return Points(table[:, :3], np.nan_to_num(table[:, 3:]).clip(0, 255).astype(np.uint8), path)
