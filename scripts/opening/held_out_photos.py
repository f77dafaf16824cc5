"""A run's held-out photos again, as training scored them, without loading the whole capture."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...codec.cameras_json import NamedCamera
from ...splat.datasets.capture import View
from ...splat.datasets.files import locate_photos, name_list
from ...splat.datasets.formats import read_reconstruction
from ...splat.datasets.images.checks import CheckedPhoto, check_photo
from ...splat.datasets.images.decode import UnreadableImageError, read_header
from ...splat.datasets.images.resize import resize_area
from ...splat.datasets.images.views import view_mask, view_pixels
from ...splat.errors import InputError
from ..console.progress import say

DEEPEST = 4  # folders from a capture down to a photo


class HeldOutPhotos:
    def __init__(self, cameras: Sequence[NamedCamera], capture: Path | None) -> None:
        """Only a capture knows the photos' masks. If none is given, it is looked for above them."""
        held_out = [one for one in cameras if one.held_out]
        self.cameras = [one for one in held_out if _readable(one.photo)]
        if lost := [one.name for one in held_out if one not in self.cameras]:
            cause = f"{len(lost)} held-out photos cannot be read: {name_list(lost, 3)}"
            say(f"note: {cause}. To score them, give their capture with --cameras.")
        paths = [one.photo.resolve() for one in self.cameras if one.photo]
        places = [capture.expanduser()] if capture else []
        places += paths[0].parents[:DEEPEST] if paths else []
        self._masked = next((m for p in places if (m := _masked_in(p, paths)) is not None), {})

    def view(self, named: NamedCamera) -> View:
        assert named.photo
        size, face = (named.camera.width, named.camera.height), named.virtual_camera
        try:
            pixels = view_pixels(named.photo, size, face, max(size))
            mask = view_mask(self._masked.get(named.photo.resolve()), size, face)
        except UnreadableImageError as error:
            remedy = "Copy it again, or remove it."
            raise InputError(named.photo, f"cannot be read: {error}.", remedy) from error
        if mask is not None:
            mask = (resize_area(mask, *size) == 255) * np.uint8(255)
        pixels = resize_area(pixels, *size)
        return View(named.name, named.photo, named.camera, pixels, mask, held_out=True)


def _readable(photo: Path | None) -> bool:
    try:
        return photo is not None and bool(read_header(photo))
    except (UnreadableImageError, InputError):
        return False


def _masked_in(capture: Path, paths: Sequence[Path]) -> dict[Path, CheckedPhoto] | None:
    """Those of the photos that have a mask, or None if this is not their capture."""
    with suppress(InputError, OSError, UnreadableImageError):
        reconstruction = read_reconstruction(capture, [])
        photos = {photo.path.resolve(): photo for photo in locate_photos(reconstruction, [])}
        if own := {path: photos[path] for path in paths if path in photos}:
            source = reconstruction.source
            return {
                path: check_photo(photo, source) for path, photo in own.items() if photo.mask_path
            }
    return None
