"""COLMAP's binary model. Each file is a 64-bit count, then unpadded little-endian records."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from .bad_records import BadRecord
from .colmap_image import ColmapImage
from .files import read_bytes
from .lens import Lens, lens_model, make_lens
from .reconstruction import NO_POINTS, Points

_COUNT = struct.Struct("<Q")
_CAMERA = struct.Struct("<IiQQ")  # id, model, width, height; the parameters follow
_IMAGE = struct.Struct("<I7dI")  # id, pose, camera; the name and the observations follow
_OBSERVATION_BYTES = 24
_POINT = np.dtype([("id", "<u8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8")])
_TRACK_ENTRY_BYTES = 8


class _Records:
    """A cursor over one file that refuses to pass its end."""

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

    def skip(self, size: int) -> None:
        self.offset += size
        if self.offset > len(self.data):
            raise self.cut_short()

    def take(self, layout: struct.Struct) -> tuple[Any, ...]:
        self.skip(layout.size)
        return layout.unpack_from(self.data, self.offset - layout.size)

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


def read_cameras(path: Path) -> dict[int, Lens | InputError]:
    """An unknown model refuses the file, since it hides where the next record starts."""
    records = _Records(path, "cameras", _CAMERA.size)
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


def read_images(path: Path) -> list[ColmapImage | BadRecord]:
    records = _Records(path, "images", _IMAGE.size + 1 + _COUNT.size)
    images = []
    for _ in range(records.count):
        _, *pose, camera_id = records.take(_IMAGE)
        images.append(ColmapImage(records.take_name(), camera_id, tuple(pose)))
        records.skip(records.take(_COUNT)[0] * _OBSERVATION_BYTES)
    records.finish()
    return images


def read_points(path: Path) -> Points:
    fixed_bytes = _POINT.itemsize + _COUNT.size
    records = _Records(path, "points", fixed_bytes)
    # Tracks vary in length, so one walk finds the records and numpy then gathers them.
    starts, offset = [], records.offset
    try:
        for _ in range(records.count):
            starts.append(offset)
            (track,) = _COUNT.unpack_from(records.data, offset + _POINT.itemsize)
            offset += fixed_bytes + track * _TRACK_ENTRY_BYTES
    except (struct.error, OverflowError):
        raise records.cut_short() from None
    records.skip(offset - records.offset)
    records.finish()
    if not starts:
        return NO_POINTS
    raw = np.frombuffer(records.data, np.uint8)
    table = np.lib.stride_tricks.sliding_window_view(raw, _POINT.itemsize)[starts].view(_POINT)
    return Points(table["xyz"][:, 0].copy(), table["rgb"][:, 0].copy(), path)
