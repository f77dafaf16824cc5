"""The transforms.json of nerfstudio and instant-ngp, and NeRF-synthetic's file per split."""

import json
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from .colmap import read_points
from .files import FileFinder, listed_path, read_text
from .lens import Lens, lens_model, make_lens
from .reconstruction import (
    MAX_COORDINATE,
    NO_POINTS,
    Points,
    PosedPhoto,
    Reconstruction,
    world_to_camera,
)
from .seed_points import read_point_cloud

_COEFFICIENTS = ("k1", "k2", "k3", "k4", "p1", "p2", "k5", "k6")  # as in distortion_params
# instant-ngp allows comments. Strings are matched too, so that slashes in them stay.
_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|//.*|/\*(?s:.*?)(?:\*/|\Z)')
_MODEL_FLAGS = {  # instant-ngp has flags where nerfstudio has camera_model
    "is_fisheye": "OPENCV_FISHEYE",
    "latlong": "EQUIRECTANGULAR",
    "equirectangular": "EQUAL_AREA",
    "ftheta_p1": "FTHETA",
    "orthographic": "ORTHOGRAPHIC",
}


@dataclass(frozen=True)
class _Fields:
    """A JSON object whose values are checked as they are taken. Null counts as absent."""

    source: Path
    label: str
    values: dict[str, Any]

    def error(self, cause: str) -> InputError:
        return InputError(self.source, f"{self.label} {cause}", "Correct it, or export it again.")

    def wrong(self, key: str, expected: str) -> InputError:
        if self.values.get(key) is None:
            return self.error(f"has no {key}.")
        return self.error(f"has {key} = {json.dumps(self.values[key]):.60}; expected {expected}.")

    def number(self, key: str) -> float | None:
        value = self.values.get(key)
        if isinstance(value, str):
            with suppress(ValueError):
                value = float(value)
        if value is not None and not _is_number(value):
            raise self.wrong(key, "a finite number")
        return None if value is None else float(value)

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        if value is not None and not isinstance(value, str):
            raise self.wrong(key, "a string")
        return value

    def items(self, key: str, expected: str, check: Callable[[Any], bool]) -> list[Any]:
        value = self.values.get(key)
        if value is not None and not (isinstance(value, list) and all(map(check, value))):
            raise self.wrong(key, f"a list of {expected}")
        return value or []


def read_transforms(path: Path, test_split: Path | None, notes: list[str]) -> Reconstruction:
    """Reads `path`, and with it the frames of `test_split` as the test split."""
    document = _read_document(path)
    photos = _photos(document)
    if test_split:
        photos += [replace(p, in_test_split=True) for p in _photos(_read_document(test_split))]
    layout = "NeRF-synthetic" if path.stem.lower() == "transforms_train" else "transforms.json"
    return Reconstruction(path, path.parent, photos, _points(document, notes), layout)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < MAX_COORDINATE


def _is_matrix(rows: Any) -> bool:
    return (
        isinstance(rows, list)
        and len(rows) in (3, 4)
        and all(type(row) is list and len(row) == 4 and all(map(_is_number, row)) for row in rows)
    )


def _read_document(path: Path) -> _Fields:
    text = read_text(path)
    try:
        values = json.loads(_COMMENT.sub(r"\1", text))
    except (ValueError, RecursionError) as error:
        raise InputError(
            path, f"is not valid JSON: {error}.", "Correct it, or export it again."
        ) from error
    if not isinstance(values, dict) or "frames" not in values:
        raise InputError(
            path, 'has no list of "frames".', "Expected nerfstudio's or instant-ngp's layout."
        )
    return _Fields(path, "the file", values)


def _photos(document: _Fields) -> list[PosedPhoto]:
    folder = document.source.parent
    training, test, validation = (
        {
            _split_key(folder, listed)
            for listed in document.items(f"{split}_filenames", "paths", lambda v: type(v) is str)
        }
        for split in ("train", "test", "val")
    )
    photos = []
    for index, values in enumerate(document.items("frames", "objects", lambda v: type(v) is dict)):
        own = {key: value for key, value in values.items() if value is not None}
        frame = _Fields(document.source, f"frame {index}", document.values | own)
        listed = frame.text("file_path")
        if not listed:
            raise frame.wrong("file_path", "the path of a photo")
        frame = replace(frame, label=f"frame {index} ({listed})")
        path, mask = listed_path(folder, listed), frame.text("mask_path")
        mask_path = listed_path(folder, mask) if mask else None
        key, scored = _split_key(folder, listed), test or validation
        untrained = bool(training) and key not in training
        in_test = key in scored if scored else untrained
        splits = in_test, not in_test and untrained
        photos.append(
            PosedPhoto(_name(listed), path, _pose(frame), _lens(frame), mask_path, *splits)
        )
    return photos


def _split_key(folder: Path, listed: str) -> str:
    return os.path.normpath(listed_path(folder, listed))


def _name(listed: str) -> str:
    """The path below images/, which is what a COLMAP model of the same photos calls it."""
    return ("/" + listed.replace("\\", "/")).split("/images/", 1)[-1]


def _pose(frame: _Fields) -> np.ndarray:
    rows = frame.values.get("transform_matrix")
    if not _is_matrix(rows):
        raise frame.wrong("transform_matrix", "4 rows of 4 finite numbers")
    matrix = np.array(rows, np.float64)
    if len(matrix) == 4 and not np.allclose(matrix[3, :3], 0, atol=1e-6):
        raise frame.error("has a transform_matrix whose last row is not 0 0 0 1: transposed?")
    # The file's cameras look along -z with +y up.
    pose = world_to_camera(matrix[:3, :3] * (1, -1, -1), matrix[:3, 3])
    if pose is None:
        raise frame.error("has a transform_matrix that stretches or mirrors; expected a rotation.")
    return pose


def _lens(frame: _Fields) -> Lens | Callable[[int, int], Lens]:
    flagged = (name for flag, name in _MODEL_FLAGS.items() if frame.values.get(flag))
    name = next(flagged, None) or frame.text("camera_model") or "OPENCV"
    model = lens_model(frame.source, frame.label, name)
    own = [key for key in model.parameters.split() if key not in ("f", "fx", "fy", "w", "h")]
    order = own[2:] if "k0" in own else _COEFFICIENTS  # FISHEYE624 lists all twelve of its own
    listed = frame.items("distortion_params", "numbers", _is_number)
    stated: dict[str, float] = dict(zip(order, listed, strict=False))
    for key in (*own, *order):
        if (value := frame.number(key)) is not None:
            stated[key] = value

    def for_size(width: int, height: int) -> Lens:
        if model.is_panorama:
            return make_lens(frame.source, frame.label, model, (width, height), {})
        focals = [f for f in (_focal(frame, "x", width), _focal(frame, "y", height)) if f]
        if not focals:
            raise frame.error("has no focal length: neither fl_x nor camera_angle_x.")
        values = {"fx": focals[0], "fy": focals[-1], "cx": width / 2, "cy": height / 2} | stated
        return make_lens(frame.source, frame.label, model, (width, height), values)

    width, height = frame.number("w"), frame.number("h")
    return for_size if width is None or height is None else for_size(round(width), round(height))


def _focal(frame: _Fields, axis: str, side: int) -> float | None:
    if (focal := frame.number(f"fl_{axis}")) is not None:
        if focal <= 0:
            raise frame.wrong(f"fl_{axis}", "a positive focal length in pixels")
        return focal
    for key, half_turn, expected in (
        (f"camera_angle_{axis}", math.pi, "radians, between 0 and pi"),
        (f"{axis}_fov", 180, "degrees, between 0 and 180"),
    ):
        if (angle := frame.number(key)) is not None:
            if not 1e-9 < angle < half_turn:
                raise frame.wrong(key, expected)
            return side / (2 * math.tan(angle / half_turn * math.pi / 2))
    return None


def _points(document: _Fields, notes: list[str]) -> Points:
    folder, listed = document.source.parent, document.text("ply_file_path")
    if listed and (path := FileFinder().file(listed_path(folder, listed))):
        return read_point_cloud(path)
    if listed:
        notes.append(f"{document.source.name} names the point cloud {listed}, which is missing.")
    # nerfstudio leaves its COLMAP model here, and says how it moved the cameras from there.
    model, rows = folder / "colmap/sparse/0", document.values.get("applied_transform")
    if not (_is_matrix(rows) and (points := read_points(model))):
        return NO_POINTS
    notes.append(f"Using the seed points in {model}.")
    moved = np.array(rows, np.float64)[:3]
    with np.errstate(all="ignore"):
        return replace(points, positions=points.positions @ moved[:, :3].T + moved[:, 3])
