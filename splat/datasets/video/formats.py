"""The layouts that footage comes in: Neural 3D Video's, Dynamic 3D Gaussians', and a posed capture
whose images name the cameras."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ...errors import InputError
from ...io.columns import white_level
from ...io.memory import require_room
from ...io.reading import read_json
from ..files import listed_path, name_list, refuse_legacy_names
from ..formats import read_reconstruction
from ..formats.llff import paired_rows, parse_npy, read_cameras
from ..formats.point_cloud import find_point_cloud
from ..lenses.models import Lens, lens_model, make_lens
from ..reconstruction import (
    MAX_COORDINATE,
    NO_POINTS,
    BadRecord,
    Points,
    PosedPhoto,
    world_to_camera,
)
from .sources import find_sources

_TEST_CAMERA = "cam00"
PANOPTIC_FILE = "train_meta.json"
_REMEDY = "Expected w and h, and fn, k and w2c by frame and then camera."
# zipfile has no one error for a damaged archive.
_DAMAGED = zipfile.BadZipFile, zlib.error, ValueError, KeyError, EOFError, OSError, RuntimeError
_POINT_COPIES = 3  # their bytes, their doubles, and the columns that are kept
_PLACES = "", "videos", "frames", "images", "ims"
_Listing = tuple[dict[str, PosedPhoto | BadRecord], dict[str, dict[int, Path]]]  # as in `Rig`


@dataclass(frozen=True, eq=False)
class Rig:
    """What a layout says of its cameras, before any frame is opened."""

    source: Path  # the file that lists the cameras
    cameras: list[PosedPhoto]  # each path is a video, or a folder of frames
    points: Points
    bad: Sequence[BadRecord] = ()  # the listed cameras that cannot be used
    files: dict[str, dict[int, Path]] | None = None  # by camera and frame, if the layout lists them


def read_neural_video(path: Path, notes: list[str]) -> Rig:
    """Reads poses_bounds.npy, which has a row for each camNN.mp4 that exists."""
    rows = read_cameras(path)
    sources = find_sources(path.parent) or find_sources(path.parent / "videos")
    # Other tools leave folders of pictures beside the cameras'.
    for names in (
        list(sources),
        [name for name in sources if sources[name].is_file()],
        [name for name in sources if name.lower().startswith("cam")],
    ):
        if len(names) == len(rows):
            posed, bad = paired_rows(rows, {name: sources[name] for name in names})
            cameras = [replace(p, in_test_split=p.name == _TEST_CAMERA) for p in posed]
            return Rig(path, cameras, find_point_cloud([path.parent], notes), bad)
    raise InputError(
        path,
        f"has {len(rows)} poses, but {len(sources)} videos or folders of frames are beside it"
        + (f": {name_list(list(sources))}." if sources else "."),
        "Its rows belong to them in name order, so each must be there, and no other.",
    )


def read_panoptic(path: Path, notes: list[str]) -> Rig:
    """Reads Dynamic 3D Gaussians' train_meta.json, test_meta.json, ims/ and init_pt_cld.npz."""
    cameras, files = _panoptic_cameras(path, held_out=False)
    if (test := path.with_name("test_meta.json")).is_file():
        tests, test_files = _panoptic_cameras(test, held_out=True)
        cameras, files = cameras | tests, files | test_files  # a camera in both is held out
    points = _panoptic_points(path.with_name("init_pt_cld.npz"))
    good = [one for one in cameras.values() if isinstance(one, PosedPhoto)]
    bad = [one for one in cameras.values() if isinstance(one, BadRecord)]
    return Rig(path, good, points or find_point_cloud([path.parent], notes), bad, files)


def _panoptic_cameras(path: Path, held_out: bool) -> _Listing:
    try:
        return _parse_panoptic(read_json(path, _REMEDY), path, held_out)
    except InputError:
        raise
    except KeyError as error:
        raise InputError(path, f"has no {error}.", _REMEDY) from error
    except (ValueError, TypeError, IndexError, OverflowError, RecursionError) as error:
        raise InputError(path, f"is malformed: {error}.", _REMEDY) from error


def _parse_panoptic(meta: Any, path: Path, held_out: bool) -> _Listing:
    size = int(meta["w"]), int(meta["h"])
    cameras, files, firsts = {}, {}, {}
    for frame, lists in enumerate(zip(meta["fn"], meta["k"], meta["w2c"], strict=True)):
        ids = meta["cam_id"][frame] if frame < len(meta.get("cam_id", ())) else None
        for place, (listed, k, w2c) in enumerate(zip(*lists, strict=True)):
            file = listed_path(path.parent / "ims", str(listed))
            refuse_legacy_names(path, path.parent, file)
            name = str(ids[place]).removesuffix(".0") if ids else file.parent.name
            name = PurePosixPath(name).name
            k, w2c = np.array(k, float).reshape(3, 3), np.array(w2c, float).reshape(4, 4)
            numbers = np.append(k, w2c)
            if name not in cameras:
                firsts[name], files[name] = numbers, {}
                try:
                    posed = PosedPhoto(name, file.parent, *_calibration(path, name, size, k, w2c))
                    cameras[name] = replace(posed, in_test_split=held_out)
                except InputError as error:
                    cameras[name] = BadRecord(name, error)
            files[name][frame] = file
            if isinstance(cameras[name], BadRecord):
                continue
            if not np.allclose(numbers, firsts[name], atol=1e-5):
                cause = f"camera {name} has another pose or lens in frame {frame}."
                remedy = "The cameras must stand still, and not zoom."
                cameras[name] = BadRecord(name, InputError(path, cause, remedy))
    return cameras, files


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


def _panoptic_points(path: Path) -> Points:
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


def read_posed(path: Path, notes: list[str]) -> Rig:
    """Reads a COLMAP model or a transforms.json of one moment.

    The image cam3.jpg, or cam3/0000.jpg, stands for the video cam3.mp4 or the folder cam3/.
    """
    model = read_reconstruction(path, notes)
    listing = cache(find_sources)
    cameras: dict[Path, PosedPhoto] = {}
    missing = []
    for photo in sorted(model.photos, key=lambda photo: photo.name):
        folders = [model.root / place for place in _PLACES] + list(photo.path.parents[:3])
        found = ((n, listing(f)[n]) for n in _names(photo) for f in folders if n in listing(f))
        name, source = next(found, (None, None))
        if name is None or source is None:
            refuse_legacy_names(model.source, model.root, photo.path)
            missing.append(photo.name)
            continue
        mask = photo.mask_path or model.root / "masks" / f"{name}.png"
        own = replace(photo, name=name, path=source, mask_path=mask if mask.is_file() else None)
        first = cameras.setdefault(source, own)
        if not np.allclose(first.world_to_camera, photo.world_to_camera, atol=1e-3):
            raise InputError(
                model.source,
                f"gives the frames of {source} more than one pose, as in {photo.name}.",
                "The cameras must stand still. For one moving camera, use train-scene.",
            )
    if not cameras:
        example = _names(model.photos[0])[0] if model.photos else "cam00"
        raise InputError(
            model.source,
            "none of its images has a video or a folder of frames.",
            f"Put each camera's in {model.root}, named like {example}.mp4 or {example}/."
            " For photos of a still scene, use train-scene.",
        )
    if missing:
        notes.append(f"No video or folder of frames was found for {name_list(missing)}.")
    # A camera that is listed for several frames needs only one good record.
    posed = {photo.name for photo in cameras.values()}
    bad = [one for one in model.bad if posed.isdisjoint(PurePosixPath(one.name).parts)]
    return Rig(model.source, [*cameras.values()], model.points, bad)


def _names(photo: PosedPhoto) -> list[str]:
    """Returns what the photo's camera may be called, the likeliest name first."""
    listed = PurePosixPath(photo.name.replace("\\", "/"))
    folders = photo.path.parts[-3:-1] if photo.path.parent.name == "images" else ()
    names = (
        listed.stem,
        listed.name,
        *listed.parts[-2::-1],
        listed.stem.rpartition("_")[0],
        *folders,
    )
    return [name for name in names if name and name not in (*_PLACES, "..", "/")]
