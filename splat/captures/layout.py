"""Finding the poses in a capture's folder."""

from pathlib import Path

from ..errors import InputError
from .colmap import holds_model, read_colmap
from .files import PHOTO_SUFFIXES, subfolders
from .locate import NoModelError
from .reconstruction import Reconstruction
from .transforms import read_transforms

_EXPECTED = (
    "a COLMAP model (cameras and images, .bin or .txt) in sparse/, sparse/N/, colmap/sparse/N/"
    " or the folder itself, or a transforms.json or transforms_train.json"
)


def read_reconstruction(path: Path, notes: list[str]) -> Reconstruction:
    """`path` is a capture's folder, a COLMAP model's folder or a transforms file."""
    if path.is_file() and path.suffix.lower() == ".json":
        return _read_json(path, notes)
    if not path.is_dir():
        cause = "is a file, not a capture." if path.exists() else "does not exist."
        raise InputError(path, cause, f"Give a folder that holds photos and {_EXPECTED}.")
    transforms = _first_file(path, "transforms.json", "transforms_train.json")
    if models := _models(path / "sparse"):
        if transforms:
            notes.append(f"Using the COLMAP model; to use {transforms.name}, give its path.")
        return read_colmap(models, path, notes)
    # nerfstudio keeps its raw model in colmap/, but masks and splits only in transforms.json.
    if transforms:
        return _read_json(transforms, notes)
    if models := _models(path / "colmap" / "sparse"):
        return read_colmap(models, path, notes)
    if models := _models(path):
        return read_colmap(models, _root_of_model(path), notes)
    if _holds_photos(path) or _holds_photos(path / "images"):
        raise NoModelError(
            path,
            f"holds photos but no camera poses: looked for {_EXPECTED}.",
            "Solve the poses first, for example with `colmap automatic_reconstructor`.",
        )
    raise NoModelError(
        path, f"is not a capture: looked for {_EXPECTED}.", "Give the folder that holds them."
    )


def _read_json(path: Path, notes: list[str]) -> Reconstruction:
    test_split = None
    if path.name == "transforms_train.json":
        test_split = _first_file(path.parent, "transforms_test.json", "transforms_val.json")
    return read_transforms(path, test_split, notes)


def _first_file(folder: Path, *names: str) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _models(folder: Path) -> list[Path]:
    numbered = [path for path in subfolders(folder) if path.name.isdecimal()]
    numbered.sort(key=lambda path: int(path.name))
    return [path for path in (folder, *numbered) if holds_model(path)]


def _root_of_model(folder: Path) -> Path:
    """The capture that a model belongs to: as far up as from colmap/sparse/0."""
    if _holds_photos(folder):
        return folder
    candidates = (folder, *folder.resolve().parents[:3])
    return next((root for root in candidates if any(root.glob("images*/"))), folder)


def _holds_photos(folder: Path) -> bool:
    return any(path.suffix.lower() in PHOTO_SUFFIXES for path in folder.glob("*"))
