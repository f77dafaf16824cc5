"""COLMAP models, in binary and in text.

A binary file is a 64-bit count followed by unpadded little-endian records. A text file has a record
on each line, and a second line of observations for each image.
"""

import math
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...io.reading import read_bytes, read_text
from ...notes import Note
from ..files import PHOTO_FOLDERS, FileFinder, first_file, listed_path, name_list, passed_over_note
from ..lenses.models import Lens, lens_model, make_lens
from ..reconstruction import (
    MAX_COORDINATE,
    NO_POINTS,
    BadRecord,
    Points,
    PosedPhoto,
    Reconstruction,
)
from .point_cloud import find_point_cloud, read_point_cloud

_SAMPLED_NAMES = 200  # enough to tell which folder holds the photos
_COUNT = struct.Struct("<Q")
_CAMERA = struct.Struct("<IiQQ")  # id, model, width, height; the parameters follow
_IMAGE = struct.Struct("<I7dI")  # id, pose, camera; the name and the observations follow
KEYPOINT = np.dtype([("xy", "<f8", 2), ("point", "<i8")])
_POINT = np.dtype([("id", "<u8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8")])
_TRACK_ENTRY_BYTES = 8
_STATED_COUNT = re.compile(r"^# Number of \w+: (\d{1,18})", re.MULTILINE)
# How Microsoft's C library prints what is not finite: -nan(ind), 1.#INF, -1.#IND00.
_NOT_FINITE = re.compile(r"[-+]?(nan\(\w*\)|1\.#\w+)", re.IGNORECASE)
_TEXT_REMEDY = "Correct that line, or export the model again from COLMAP."


@dataclass(frozen=True)
class ColmapImage:
    """A registered image, as both forms of a model store it."""

    name: str
    camera_id: int
    pose: tuple[float, ...]  # world to camera: qw qx qy qz tx ty tz
    keypoints: bytes | memoryview = b""  # KEYPOINT records, if they were asked for

    def world_to_camera(self, source: Path) -> np.ndarray:
        length = math.hypot(*self.pose[:4])
        if not (length > 1e-8 and all(abs(value) < MAX_COORDINATE for value in self.pose)):
            numbers = " ".join(f"{value:g}" for value in self.pose)
            raise InputError(
                source,
                f"the pose of {self.name} is not a rotation and a translation: {numbers}.",
                "Remove that image from the model, or solve the poses again.",
            )
        w, x, y, z = (value / length for value in self.pose[:4])
        tx, ty, tz = self.pose[4:]
        return np.array(
            [
                [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y), tx],
                [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x), ty],
                [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y), tz],
                [0, 0, 0, 1],
            ]
        )


def holds_model(folder: Path) -> bool:
    """Returns whether the folder holds a model, or part of one."""
    return any(_model_file(folder, stem) for stem in ("cameras", "images"))


def read_colmap(models: Sequence[Path], root: Path, notes: list[str]) -> Reconstruction:
    """Reads the model that registers the most photos. The photos are in `root` or a subfolder."""
    source, images = _largest(models, notes)
    cameras = _required_file(source.parent, "cameras")
    lenses = (read_binary_cameras if _is_binary(cameras) else _read_text_cameras)(cameras)
    model = source.parent
    folder = _photo_folder(root, model, [image.name for image in images], notes)
    photos, bad = [], []
    for image in images:
        if isinstance(image, BadRecord):
            bad.append(image)
            continue
        try:
            lens, pose = _lens_of(image, lenses, source, cameras), image.world_to_camera(source)
            photos.append(PosedPhoto(image.name, listed_path(folder, image.name), pose, lens))
        except InputError as error:
            bad.append(BadRecord(image.name, error))
    places = [model, *[model.parent] * (model.parent.name.lower() == "sparse"), root]
    points = read_points(model) or find_point_cloud(places, notes)
    return Reconstruction(source, root, photos, points, bad=bad)


def _lens_of(
    image: ColmapImage, lenses: Mapping[int, Lens | InputError], source: Path, cameras: Path
) -> Lens:
    lens = lenses.get(image.camera_id) or InputError(
        source,
        f"{image.name} was taken with camera {image.camera_id},"
        f" which {cameras.name} does not list.",
        "The files of a model must come from one export. Export it again from COLMAP.",
    )
    if isinstance(lens, InputError):
        raise lens.with_traceback(None)
    return lens


def _photo_folder(root: Path, model: Path, names: Sequence[str], notes: list[str]) -> Path:
    usual = root / "images"
    # A reduced copy of images/ is surer to fit the model than a folder with another name.
    others = () if any(root.glob("images_[0-9]*")) else PHOTO_FOLDERS
    folders = [usual, root, *(root / name for name in others)]
    # The original 3DGS solves input/ into distorted/, and then undistorts that into images/.
    if model.resolve().is_relative_to(root.resolve() / "distorted"):
        folders.insert(0, root / "input")
    finder = FileFinder()
    sample = names[:: len(names) // _SAMPLED_NAMES + 1]
    for folder in filter(finder.folder, folders):
        if any(finder.photo(listed_path(folder, name)) for name in sample):
            if folder not in (usual, root):
                notes.append(f"Using the photos in {folder.name}/.")
            return folder
    return usual


def read_images(folder: Path) -> tuple[Path, list[ColmapImage | BadRecord]]:
    """Returns the file that lists the photos of the model in `folder`, and its records."""
    source = _required_file(folder, "images")
    return source, (read_binary_images if _is_binary(source) else _read_text_images)(source)


def _largest(
    models: Sequence[Path], notes: list[str]
) -> tuple[Path, list[ColmapImage | BadRecord]]:
    registered, errors = {}, []
    for folder in models:
        try:
            source, images = read_images(folder)
            registered[source] = images
        except InputError as error:
            errors.append(error)
    if not registered:
        raise errors[0]
    notes += [passed_over_note(error, "a model: ") for error in errors]
    sources = list(registered)
    best = max(sources, key=lambda source: len(registered[source]))
    if len(sources) > 1:
        everything = {image.name for images in registered.values() for image in images}
        left_out = sorted(everything - {image.name for image in registered[best]})
        fact = f"Using {best.parent}, which has the most photos ({len(registered[best])}) of"
        fact += f" {len(sources)} models"
        remedy = "Add photos that bridge the gap between the models, and solve the poses again."
        notes.append(
            Note(f"{fact}; left out: {name_list(left_out)}.", remedy) if left_out else f"{fact}."
        )
    return best, registered[best]


def read_points(folder: Path) -> Points:
    """Returns the points of the model in `folder`, which may be none."""
    points = NO_POINTS
    path = _model_file(folder, "points3D")
    if path and path.stat().st_size and _is_binary(path):
        table = read_binary_points(path)
        points = Points(table["xyz"].copy(), table["rgb"].copy(), path)
    elif path:
        points = _read_text_points(path)
    if not points and (cloud := FileFinder().file(folder / "points3D.ply")):
        points = read_point_cloud(cloud)
    return points


def _is_binary(path: Path) -> bool:
    return path.suffix.lower() == ".bin"


def _model_file(folder: Path, stem: str) -> Path | None:
    return first_file(folder, f"{stem}.bin", f"{stem}.txt")  # COLMAP prefers binary too


def _required_file(folder: Path, stem: str) -> Path:
    path = _model_file(folder, stem)
    if path is None:
        raise InputError(
            folder,
            f"holds part of a COLMAP model, but neither {stem}.bin nor {stem}.txt.",
            "Copy the whole model, or export it again from COLMAP.",
        )
    return path


class _BinaryRecords:
    """A cursor over a binary file that refuses to pass its end."""

    def __init__(self, path: Path, kind: str, min_record_bytes: int) -> None:
        self.path = path
        self.data = read_bytes(path)
        self.offset = 0
        (self.count,) = self.take(_COUNT)
        needed = _COUNT.size + self.count * min_record_bytes
        if needed > len(self.data):
            raise self.damaged(
                f"is cut short or damaged: {self.count:,} {kind} need at least {needed:,} bytes,"
                f" but it has {len(self.data):,}."
            )

    def take_bytes(self, size: int) -> memoryview:
        self.offset += size
        if self.offset > len(self.data):
            raise self.cut_short()
        return memoryview(self.data)[self.offset - size : self.offset]

    def take(self, layout: struct.Struct) -> tuple[Any, ...]:
        return layout.unpack(self.take_bytes(layout.size))

    def take_name(self) -> str:
        start, end = self.offset, self.data.find(b"\0", self.offset)
        if end < 0:
            raise self.cut_short()
        self.offset = end + 1
        return self.data[start:end].decode("utf-8", "surrogateescape")

    def finish(self) -> None:
        if left := len(self.data) - self.offset:
            raise self.damaged(f"is damaged: {left:,} bytes follow its {self.count:,} records.")

    def cut_short(self) -> InputError:
        return self.damaged(f"is cut short: it ends inside a record, at byte {len(self.data):,}.")

    def damaged(self, cause: str) -> InputError:
        return InputError(self.path, cause, "Copy the model again, or export it again from COLMAP.")


def read_binary_cameras(path: Path) -> dict[int, Lens | InputError]:
    """Returns each camera's lens, or why it is unusable. An unknown camera model refuses the whole
    file, since the next record's offset is then unknown."""
    records = _BinaryRecords(path, "cameras", _CAMERA.size)
    lenses: dict[int, Lens | InputError] = {}
    for _ in range(records.count):
        camera_id, number, width, height = records.take(_CAMERA)
        label = f"camera {camera_id}"
        model = lens_model(path, label, number)
        names = model.parameters.split()
        values = dict(zip(names, records.take(struct.Struct(f"<{len(names)}d")), strict=True))
        try:
            lenses[camera_id] = make_lens(path, label, model, (width, height), values)
        except InputError as error:
            lenses[camera_id] = error
    records.finish()
    return lenses


def read_binary_images(path: Path, keypoints: bool = False) -> list[ColmapImage | BadRecord]:
    records = _BinaryRecords(path, "images", _IMAGE.size + 1 + _COUNT.size)
    images = []
    for _ in range(records.count):
        _, *pose, camera_id = records.take(_IMAGE)
        name = records.take_name()
        seen = records.take_bytes(records.take(_COUNT)[0] * KEYPOINT.itemsize)
        images.append(ColmapImage(name, camera_id, tuple(pose), seen if keypoints else b""))
    records.finish()
    return images


def read_binary_points(path: Path) -> np.ndarray:
    """Returns a table of the points' `id`, `xyz`, `rgb` and `error`."""
    fixed_bytes = _POINT.itemsize + _COUNT.size
    records = _BinaryRecords(path, "points", fixed_bytes)
    # Tracks vary in length, so one walk finds the records and numpy then gathers them.
    starts, offset = [], records.offset
    try:
        for _ in range(records.count):
            starts.append(offset)
            (track,) = _COUNT.unpack_from(records.data, offset + _POINT.itemsize)
            offset += fixed_bytes + track * _TRACK_ENTRY_BYTES
    except (struct.error, OverflowError):
        raise records.cut_short() from None
    records.take_bytes(offset - records.offset)
    records.finish()
    if not starts:
        return np.empty(0, _POINT)
    raw = np.frombuffer(records.data, np.uint8)
    return np.lib.stride_tricks.sliding_window_view(raw, _POINT.itemsize)[starts].view(_POINT)[:, 0]


class _TextLines:
    """Iterates over a text file's lines of data. Its errors name the current line."""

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
        return InputError(self.path, f"line {self.number}: {cause}", _TEXT_REMEDY)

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
    """Parses an ID. Scripts that keep their tables in floats write 7.0."""
    if not (value := _number(field)).is_integer():
        raise ValueError(field)
    return int(value)


def _read_text_cameras(path: Path) -> dict[int, Lens | InputError]:
    lines = _TextLines(path, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS[]")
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
            lens = _parse_lens(lines, f"camera {camera_id}", fields)
        except InputError as error:
            lens = error
        if lenses.setdefault(camera_id, lens) != lens:
            lenses[camera_id] = lines.error(f"camera {camera_id} is defined twice.")
    lines.finish(len(lenses) + len(nameless))
    if len(nameless) > len(lenses):
        raise nameless[0]
    return lenses


def _parse_lens(lines: _TextLines, label: str, fields: list[str]) -> Lens:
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


def _read_text_images(path: Path) -> list[ColmapImage | BadRecord]:
    lines = _TextLines(path, "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME")
    images: list[ColmapImage | BadRecord] = []
    after_pose = False
    for line in lines:
        # Empty observation lines often get lost in editing, so lines are told apart by content.
        if after_pose and _is_observations(line):
            after_pose = False
            continue
        try:
            images.append(_parse_image(line))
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


def _parse_image(line: str) -> ColmapImage:
    image_id, *pose, camera_id, name = line.split(maxsplit=9)
    if len(pose) != 7 or _identifier(image_id) < 0:
        raise ValueError(line)
    return ColmapImage(name, _identifier(camera_id), tuple(map(_number, pose)))


def _is_observations(line: str) -> bool:
    """Returns whether a line is all numbers: X Y POINT3D_ID triples, or too many for a pose."""
    fields = line.split()
    return (len(fields) % 3 == 0 or len(fields) > 12) and _are_numbers((*fields[:12], fields[-1]))


def _read_text_points(path: Path) -> Points:
    """Reads points3D.txt. A malformed line gives a NaN point, to be dropped and counted."""
    lines = _TextLines(path, "POINT3D_ID X Y Z R G B ERROR TRACK[]")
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
