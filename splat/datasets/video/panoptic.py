"""The layout of Dynamic 3D Gaussians: train_meta.json, test_meta.json, ims/ and init_pt_cld.npz."""

import json
import zipfile
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ...errors import InputError
from ...io.memory_limit import require_room
from ...io.ply_table import white_level
from ..bad_records import BadRecord
from ..files import listed_path, read_text
from ..lens import Lens, lens_model, make_lens
from ..npy import parse_npy
from ..reconstruction import MAX_COORDINATE, NO_POINTS, Points, PosedPhoto, world_to_camera
from ..seed_points import find_point_cloud
from .rig import Rig, RigCamera

FILE_NAME = "train_meta.json"
_REMEDY = "Expected w and h, and fn, k and w2c by frame and then camera."
# zipfile has no one error for a damaged archive.
_DAMAGED = zipfile.BadZipFile, zlib.error, ValueError, KeyError, EOFError, OSError, RuntimeError
_POINT_COPIES = 3  # their bytes, their doubles, and the columns that are kept


def read_panoptic(path: Path, notes: list[str]) -> Rig:
    cameras = _cameras(path, held_out=False)
    if (test := path.with_name("test_meta.json")).is_file():
        tests = _cameras(test, held_out=True)
        cameras |= tests  # a camera in both is held out
    points = _points(path.with_name("init_pt_cld.npz")) or find_point_cloud([path.parent], notes)
    good = [camera for camera in cameras.values() if isinstance(camera, RigCamera)]
    return Rig(path, good, points, [one for one in cameras.values() if isinstance(one, BadRecord)])


def _cameras(path: Path, held_out: bool) -> dict[str, RigCamera | BadRecord]:
    text = read_text(path)
    try:
        return _parse(json.loads(text), path, held_out)
    except InputError:
        raise
    except KeyError as error:
        raise InputError(path, f"has no {error}.", _REMEDY) from error
    except (ValueError, TypeError, IndexError, OverflowError, RecursionError) as error:
        raise InputError(path, f"is malformed: {error}.", _REMEDY) from error


def _parse(meta: Any, path: Path, held_out: bool) -> dict[str, RigCamera | BadRecord]:
    size = int(meta["w"]), int(meta["h"])
    cameras: dict[str, RigCamera | BadRecord] = {}
    firsts: dict[str, np.ndarray] = {}
    for frame, lists in enumerate(zip(meta["fn"], meta["k"], meta["w2c"], strict=True)):
        ids = meta["cam_id"][frame] if frame < len(meta.get("cam_id", ())) else None
        for place, (listed, k, w2c) in enumerate(zip(*lists, strict=True)):
            file = listed_path(path.parent / "ims", str(listed))
            name = PurePosixPath(
                str(ids[place]).removesuffix(".0") if ids else file.parent.name
            ).name
            k, w2c = np.array(k, float).reshape(3, 3), np.array(w2c, float).reshape(4, 4)
            numbers = np.append(k, w2c)
            if name not in cameras:
                firsts[name] = numbers
                try:
                    posed = PosedPhoto(name, file.parent, *_calibration(path, name, size, k, w2c))
                    cameras[name] = RigCamera(replace(posed, in_test_split=held_out), {})
                except InputError as error:
                    cameras[name] = BadRecord(name, error)
            if isinstance(camera := cameras[name], BadRecord):
                continue
            if not np.allclose(numbers, firsts[name], atol=1e-5):
                cause = f"camera {name} has another pose or lens in frame {frame}."
                remedy = "The cameras must stand still, and not zoom."
                cameras[name] = BadRecord(name, InputError(path, cause, remedy))
            elif camera.files is not None:
                camera.files[frame] = file
    return cameras


def _calibration(
    path: Path, name: str, size: tuple[int, int], k: np.ndarray, w2c: np.ndarray
) -> tuple[np.ndarray, Lens]:
    label, axes = f"camera {name}", w2c[:3, :3].T
    usable = (np.abs(w2c) < MAX_COORDINATE).all() and np.allclose(w2c[3], [0, 0, 0, 1])
    if not usable or (pose := world_to_camera(axes, -axes @ w2c[:3, 3])) is None:
        raise InputError(path, f"the w2c of {label} is not a rotation and a shift.", _REMEDY)
    (fx, _, cx), (_, fy, cy) = k[:2].tolist()
    values = {"fx": fx, "fy": fy, "cx": cx, "cy": cy}
    return pose, make_lens(path, label, lens_model(path, label, "PINHOLE"), size, values)


def _points(path: Path) -> Points:
    if not path.is_file():
        return NO_POINTS
    remedy = "Expected `data`, with rows of x, y, z, red, green, blue. Replace it, or remove it."
    try:
        with zipfile.ZipFile(path) as archive:
            entry = archive.getinfo("data.npy")
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError  # zipfile inflates the other kinds without any limit
            require_room(path, "reading it", _POINT_COPIES * entry.file_size, remedy)
            with archive.open(entry) as file:  # in pieces, so memory follows what is really there
                rows = parse_npy(b"".join(iter(partial(file.read, 1 << 20), b"")))
    except InputError:
        raise
    except _DAMAGED as error:
        raise InputError(path, "is damaged, or holds no table of numbers.", remedy) from error
    if rows.ndim != 2 or rows.shape[1] < 6:
        raise InputError(path, f"holds an array of shape {rows.shape}.", remedy)
    colors = np.nan_to_num(rows[:, 3:6], posinf=0, neginf=0)
    colors = (colors / white_level(colors, colors.dtype)).clip(0, 1)
    return Points(rows[:, :3], np.rint(colors * 255).astype(np.uint8), path)
