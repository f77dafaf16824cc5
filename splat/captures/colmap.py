"""COLMAP models: choosing one, and pairing its images, cameras and points."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from . import colmap_binary, colmap_text
from .colmap_image import ColmapImage
from .files import FileFinder, listed_path, name_list
from .reconstruction import NO_POINTS, Points, PosedPhoto, Reconstruction
from .seed_points import read_point_cloud

_READERS = {".bin": colmap_binary, ".txt": colmap_text}  # COLMAP prefers binary too


def holds_model(folder: Path) -> bool:
    """Whether there is a model in the folder, or part of one."""
    return any(_model_file(folder, stem) for stem in ("cameras", "images"))


def read_colmap(models: Sequence[Path], root: Path, notes: list[str]) -> Reconstruction:
    """Reads the model that registers the most photos. They are in `root`, or in its images/."""
    source, images = _largest(models, notes)
    cameras = _required_file(source.parent, "cameras")
    lenses = _READERS[cameras.suffix].read_cameras(cameras)
    finder = FileFinder()
    loose = not (root / "images").is_dir() and any(
        finder.photo(listed_path(root, image.name)) for image in images
    )
    photos = []
    for image in images:
        if image.camera_id not in lenses:
            raise InputError(
                source,
                f"{image.name} was taken with camera {image.camera_id},"
                f" which {cameras.name} does not list.",
                "The files of a model must come from one export. Export it again from COLMAP.",
            )
        path = listed_path(root if loose else root / "images", image.name)
        pose = image.world_to_camera(source)
        photos.append(PosedPhoto(image.name, path, pose, lenses[image.camera_id]))
    return Reconstruction(source, root, photos, _read_points(source.parent, finder))


def _largest(models: Sequence[Path], notes: list[str]) -> tuple[Path, list[ColmapImage]]:
    sources = [_required_file(folder, "images") for folder in models]
    registered = {source: _READERS[source.suffix].read_images(source) for source in sources}
    best = max(sources, key=lambda source: len(registered[source]))
    if len(sources) > 1:
        everything = {image.name for images in registered.values() for image in images}
        left_out = sorted(everything - {image.name for image in registered[best]})
        notes.append(
            f"Using {best.parent}, which has the most photos ({len(registered[best])}) of"
            f" {len(sources)} models" + (f"; left out: {name_list(left_out)}." if left_out else ".")
        )
    return best, registered[best]


def _read_points(folder: Path, finder: FileFinder) -> Points:
    points = NO_POINTS
    path = _model_file(folder, "points3D")
    if path and path.stat().st_size:
        points = _READERS[path.suffix].read_points(path)
    if not points and (cloud := finder.file(folder / "points3D.ply")):
        points = read_point_cloud(cloud)
    return points


def _model_file(folder: Path, stem: str) -> Path | None:
    paths = (folder / f"{stem}{suffix}" for suffix in _READERS)
    return next((path for path in paths if path.is_file()), None)


def _required_file(folder: Path, stem: str) -> Path:
    path = _model_file(folder, stem)
    if path is None:
        raise InputError(
            folder,
            f"holds part of a COLMAP model, but neither {stem}.bin nor {stem}.txt.",
            "Copy the whole model, or export it again from COLMAP.",
        )
    return path
