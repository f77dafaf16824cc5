"""COLMAP models: choosing one, and pairing its images, cameras and points."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import InputError
from . import colmap_binary, colmap_text
from .bad_records import BadRecord
from .colmap_image import ColmapImage
from .files import PHOTO_FOLDERS, FileFinder, listed_path, name_list
from .lens import Lens
from .reconstruction import NO_POINTS, Points, PosedPhoto, Reconstruction
from .seed_points import find_point_cloud, read_point_cloud

_READERS = {".bin": colmap_binary, ".txt": colmap_text}  # COLMAP prefers binary too
_SAMPLED_NAMES = 200  # enough to tell which folder holds the photos


def holds_model(folder: Path) -> bool:
    """Whether there is a model in the folder, or part of one."""
    return any(_model_file(folder, stem) for stem in ("cameras", "images"))


def read_colmap(models: Sequence[Path], root: Path, notes: list[str]) -> Reconstruction:
    """Reads the model that registers the most photos. They are in `root`, or in a folder of it."""
    source, images = _largest(models, notes)
    cameras = _required_file(source.parent, "cameras")
    lenses = _READERS[cameras.suffix.lower()].read_cameras(cameras)
    folder = _photo_folder(root, source.parent, [image.name for image in images], notes)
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
    model = source.parent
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
    """The file that lists the photos of the model in `folder`, and its records."""
    source = _required_file(folder, "images")
    return source, _READERS[source.suffix.lower()].read_images(source)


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
    notes += [f"Passed over a model: {error.source}: {error.cause}" for error in errors]
    sources = list(registered)
    best = max(sources, key=lambda source: len(registered[source]))
    if len(sources) > 1:
        everything = {image.name for images in registered.values() for image in images}
        left_out = sorted(everything - {image.name for image in registered[best]})
        notes.append(
            f"Using {best.parent}, which has the most photos ({len(registered[best])}) of"
            f" {len(sources)} models" + (f"; left out: {name_list(left_out)}." if left_out else ".")
        )
    return best, registered[best]


def read_points(folder: Path) -> Points:
    """Those of the model in `folder`, if there are any."""
    points = NO_POINTS
    path = _model_file(folder, "points3D")
    if path and path.stat().st_size:
        points = _READERS[path.suffix.lower()].read_points(path)
    if not points and (cloud := FileFinder().file(folder / "points3D.ply")):
        points = read_point_cloud(cloud)
    return points


def _model_file(folder: Path, stem: str) -> Path | None:
    paths = (folder / f"{stem}{suffix}" for suffix in _READERS)
    return next(filter(None, map(FileFinder().file, paths)), None)


def _required_file(folder: Path, stem: str) -> Path:
    path = _model_file(folder, stem)
    if path is None:
        raise InputError(
            folder,
            f"holds part of a COLMAP model, but neither {stem}.bin nor {stem}.txt.",
            "Copy the whole model, or export it again from COLMAP.",
        )
    return path
