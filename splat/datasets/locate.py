"""Finding the photos and masks that a reconstruction lists."""

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ..errors import InputError
from .files import FileFinder, name_list, subfolders
from .lens import Lens
from .reconstruction import PosedPhoto, Reconstruction


class NoModelError(InputError):
    """A folder has no poses at all. It may still hold photos, or a video, to solve them from."""


def locate_photos(
    reconstruction: Reconstruction, notes: list[str], missing: list[str] | None = None
) -> list[PosedPhoto]:
    """The photos that exist, in name order, with their real paths and unique names.

    The names of the others are added to `missing`.
    """
    missing = [] if missing is None else missing
    listed = reconstruction.photos
    if not listed:
        raise InputError(reconstruction.source, "lists no photos.", "Solve the poses again.")
    finder = FileFinder()
    paths = [finder.photo(photo.path) for photo in listed]
    paths = _with_converted(listed, paths, finder, notes)
    if not any(paths):
        paths = _reduced_copies(reconstruction, finder, notes)

    located: dict[Path, PosedPhoto] = {}
    names: set[str] = set()
    masks = mask_folders(reconstruction.root)
    repeated, masks_missing = [], []
    for photo, path in zip(listed, paths, strict=True):
        name = _safe_name(photo.name, path or photo.path)
        if path is None:
            missing.append(name)
        elif path in located:
            if photo.in_test_split and not located[path].in_test_split:
                located[path] = replace(located[path], in_test_split=True, in_no_split=False)
            else:
                repeated.append(name)
        else:
            masked = _with_mask(replace(photo, name=name, path=path), masks, finder)
            if photo.mask_path and not masked.mask_path:
                masks_missing.append(name)
            located[path] = replace(masked, name=_claim(name, names))

    for problem, affected in (
        ("are missing and were skipped", missing),
        ("repeat an earlier one and were skipped", repeated),
        ("name a mask that is missing, and are used whole", masks_missing),
    ):
        if affected:
            count = f"{len(affected)} of {len(listed)} listed photos"
            notes.append(f"{count} {problem}: {name_list(sorted(affected))}.")
    if masks and not any(photo.mask_path for photo in located.values()):
        notes.append(f"No file in {masks[0]} is named after a photo, so none is masked.")
    return sorted(located.values(), key=lambda photo: photo.name)


def _with_mask(photo: PosedPhoto, folders: list[Path], finder: FileFinder) -> PosedPhoto:
    """Where the mask that it names is gone, a reduced copy may be left."""
    mask = photo.mask_path and finder.photo(photo.mask_path)
    mask = mask or find_mask(photo.name, photo.path, folders, finder)
    dynamic = photo.path.with_name(f"dynamic_mask_{photo.path.stem}.png")  # instant-ngp's
    if not mask and (mask := finder.file(dynamic)):
        return replace(photo, mask_path=mask, mask_is_inverted=True)
    return replace(photo, mask_path=mask)


def _with_converted(
    listed: list[PosedPhoto], paths: list[Path | None], finder: FileFinder, notes: list[str]
) -> list[Path | None]:
    """Fills gaps with photos that have changed their format, unless another entry owns them."""
    taken, filled = set(paths), []
    for photo, path in zip(listed, paths, strict=True):
        other = None if path else finder.converted(photo.path)
        filled.append(path or (None if other in taken else other))
    if count := sum(old != new for old, new in zip(paths, filled, strict=True)):
        notes.append(f"{count} of {len(listed)} listed photos were found with another extension.")
    return filled


def _reduced_copies(
    reconstruction: Reconstruction, finder: FileFinder, notes: list[str]
) -> list[Path | None]:
    """The photos in the largest of images_2, images_4 and so on that has any."""
    root, listed = reconstruction.root, reconstruction.photos
    folders = [path for path in subfolders(root) if re.fullmatch(r"images_[0-9]+", path.name)]
    if all(isinstance(photo.lens, Lens) for photo in listed):  # or there is no size to scale from
        for folder in sorted(folders, key=lambda path: int(path.name.removeprefix("images_"))):
            copies = [folder / _safe_name(photo.name, photo.path) for photo in listed]
            paths = [finder.photo(copy) or finder.converted(copy) for copy in copies]
            if any(paths):
                notes.append(f"The full-size photos are absent; using those in {folder.name}/.")
                return paths
    raise InputError(
        reconstruction.source,
        f"none of the {len(listed)} photos that it lists exists; the first is {listed[0].path}.",
        "Put the photos there, under the names that they had when the poses were solved.",
    )


def _safe_name(listed: str, path: Path) -> str:
    """Outputs are named after photos, so a name must not lead out of a folder."""
    folders = listed.replace("\\", "/").split("/")[:-1]
    kept = [part for part in folders if part not in ("", ".", "..") and ":" not in part]
    return "/".join([*kept, path.name])


def _claim(name: str, taken: set[str]) -> str:
    unique, copy = PurePosixPath(name), 1
    while str(unique) in taken:
        copy += 1
        unique = unique.with_stem(f"{PurePosixPath(name).stem}_{copy}")
    taken.add(str(unique))
    return str(unique)


def mask_folders(root: Path) -> list[Path]:
    """masks/ or mask/, and then their reduced copies, the largest first."""
    found = {
        path: int(match[1] or 0)
        for path in subfolders(root)
        if (match := re.fullmatch(r"masks?(?:_([0-9]+))?", path.name, re.IGNORECASE))
    }
    return sorted(found, key=found.__getitem__)


def find_mask(name: str, path: Path, folders: list[Path], finder: FileFinder) -> Path | None:
    candidates = []
    for same in (folder / name for folder in folders):
        tagged = same.with_name(f"{same.stem}_mask.png")  # Metashape's
        candidates += [Path(f"{same}.png"), same.with_suffix(".png"), same, tagged]
    candidates.append(Path(f"{path}.mask.png"))  # RealityCapture's
    return next(filter(None, map(finder.file, candidates)), None)
