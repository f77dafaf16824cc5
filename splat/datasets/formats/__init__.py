"""Finding the poses in a capture's folder."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ...errors import InputError
from ..files import PHOTO_FOLDERS, FileFinder, name_list, photos_in, subfolders
from ..reconstruction import NoPosesError, Reconstruction
from .colmap import holds_model, read_colmap
from .llff import POSES_BOUNDS, read_llff
from .nerfstudio import read_transforms

_EXPECTED = (
    "a COLMAP model (cameras and images, .bin or .txt) in sparse/, sparse/N/, colmap/sparse/N/"
    " or the folder itself, a transforms.json or transforms_train.json, or a poses_bounds.npy"
)
# Where else COLMAP and the scripts around it leave a model of the capture's own photos.
_OTHER_PLACES = (
    "colmap/sparse",
    "distorted/sparse",
    "colmap",
    "colmap_sparse",
    "colmap_text",
    "sparse_text",
    "sparse_txt",
    "sfm",
)
_WORKSPACES = ("dense", "dense/0", "undistorted")  # each has undistorted photos of its own
_MODEL_FILES = ("cameras", "images", "points3d", "rigs", "frames")

Reader = Callable[[list[str]], Reconstruction]


def read_reconstruction(path: Path, notes: list[str]) -> Reconstruction:
    """`path` is a capture's folder, a COLMAP model's folder, or a file of poses."""
    if path.is_file():
        suffix = path.suffix.lower()
        if suffix == ".json":
            return _read_json(path, notes)
        if suffix == ".npy":
            return read_llff(path, notes)
        if suffix in (".bin", ".txt") and path.stem.lower() in _MODEL_FILES:
            path = path.parent
    if not path.is_dir():
        cause = "is a file, not a capture." if path.exists() else "does not exist."
        raise InputError(path, cause, f"Give a folder that holds photos and {_EXPECTED}.")
    if reader := _reader(path):
        return reader(notes)
    finder = FileFinder()
    folders = [path, *filter(None, (finder.folder(path / name) for name in PHOTO_FOLDERS))]
    has_photos = any(map(photos_in, folders))
    # An archive often unpacks into a folder of its own.
    inner = [path / name for name in _WORKSPACES] + ([] if has_photos else subfolders(path))
    readers = {
        f: reader for f in inner if os.access(f, os.R_OK | os.X_OK) and (reader := _reader(f))
    }
    for folder, reader in readers.items():
        if len(readers) == 1 or folder.relative_to(path).as_posix() in _WORKSPACES:
            notes.append(f"Using the capture in {folder}.")
            return reader(notes)
    if readers:
        names = name_list([folder.name for folder in readers])
        raise InputError(path, f"holds several captures: {names}.", "Give one of them.")
    if has_photos:
        raise NoPosesError(
            path,
            f"holds photos but no camera poses: looked for {_EXPECTED}.",
            "train-scene solves them. Once it has, give the solved-capture folder in its results.",
        )
    raise NoPosesError(
        path, f"is not a capture: looked for {_EXPECTED}.", "Give the folder that holds them."
    )


def _reader(folder: Path) -> Reader | None:
    """For the first layout that the folder has."""
    transforms = _first_file(folder, "transforms.json", "transforms_train.json")
    if models := _models(folder / "sparse", any_name=True):
        return partial(_read_sparse, models, folder, transforms)
    # nerfstudio keeps its raw model in colmap/, but masks and splits only in transforms.json.
    if transforms:
        return partial(_read_json, transforms)
    for place in _OTHER_PLACES:
        if models := _models(folder / place):
            return partial(read_colmap, models, folder)
    if models := _models(folder, any_name=folder.name == "sparse"):
        return partial(read_colmap, models, _root_of_model(folder))
    if poses := _first_file(folder, POSES_BOUNDS):
        return partial(read_llff, poses)
    return None


def _read_sparse(
    models: list[Path], folder: Path, transforms: Path | None, notes: list[str]
) -> Reconstruction:
    if transforms:
        notes.append(f"Using the COLMAP model; to use {transforms.name}, give its path.")
    inside_capture = f"{folder.resolve().name}/sparse" in _OTHER_PLACES
    return read_colmap(models, _root_of_model(folder) if inside_capture else folder, notes)


def _read_json(path: Path, notes: list[str]) -> Reconstruction:
    test_split = None
    if path.name.lower() in ("transforms.json", "transforms_train.json"):
        test_split = _first_file(path.parent, "transforms_test.json", "transforms_val.json")
    return read_transforms(path, test_split, notes)


def _first_file(folder: Path, *names: str) -> Path | None:
    return next(filter(None, map(FileFinder().file, (folder / name for name in names))), None)


def _models(folder: Path, any_name: bool = False) -> list[Path]:
    """The folder and its numbered subfolders, or failing those any others, if they hold one."""
    folder = FileFinder().folder(folder) or folder
    inner = subfolders(folder)
    numbered = sorted((p for p in inner if p.name.isdecimal()), key=lambda path: int(path.name))
    models = [path for path in (folder, *numbered) if holds_model(path)]
    return models or [path for path in inner if any_name and holds_model(path)]


def _root_of_model(folder: Path) -> Path:
    """The capture that a model belongs to: as far up as from colmap/sparse/0."""
    if photos_in(folder):
        return folder
    candidates = (folder, *folder.resolve().parents[:3])
    patterns = "[Ii]mages*/", "input/"
    return next((root for root in candidates for p in patterns if any(root.glob(p))), folder)
