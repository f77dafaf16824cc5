"""From a photo on disk to pinhole views: turn, decode, resize, undistort."""

import threading
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from ..capture import View
from ..lenses.models import Lens
from ..lenses.virtual_cameras import Undistortion, VirtualCamera, downscaled_cameras
from .checks import CheckedPhoto, mask_turn, other_way_up, turn_to_fit
from .decode import UnreadableImageError, decode_mask, decode_photo, read_header
from .resize import resize_area

Keep = Callable[[np.ndarray], np.ndarray]


class ViewMaker:
    """Makes the views of one capture, from any number of threads."""

    def __init__(self, downscale: float, keep: Keep = lambda array: array) -> None:
        """Each finished array goes through `keep`."""
        self._downscale, self._keep = downscale, keep
        self._lock = threading.Lock()
        # Photos come lens by lens.
        self._maps = lru_cache(maxsize=2)(partial(_LensMaps, downscale, keep))

    def view(self, fitted: CheckedPhoto) -> View:
        """The first of `views`, which is the only one of an ordinary lens."""
        return self.views(fitted)[0]

    def views(self, fitted: CheckedPhoto) -> list[View]:
        """Faces that show nothing are left out."""
        photo, faces = fitted.photo, fitted.faces(self._downscale)
        lens = faces[0].lens
        pixels = _cleared(decode_photo(photo.path, fitted.turn), photo.clear_levels)
        pixels = resize_area(pixels, lens.width, lens.height)
        mask = _read_mask(fitted, lens.width, lens.height)
        with self._lock:
            maps = self._maps(fitted.lens)
        views = []
        for face, (undistortion, valid) in zip(faces, maps.get(), strict=True):
            kept = valid if mask is None else undistortion.mask(mask) if undistortion else mask
            if kept is not None and not kept.any():
                continue
            if kept is not None and kept is not valid:
                kept = None if kept.all() else self._keep(kept)
            view = View(
                face.view_name(photo.name),
                photo.path,
                face.posed(photo.world_to_camera),
                self._keep(undistortion.photo(pixels) if undistortion else pixels),
                kept,
                source=photo.name,
                virtual_camera=face if undistortion or lens.flipped else None,
            )
            views.append(view)
        if not views:
            raise UnreadableImageError("its mask or its lens leaves no pixel")
        return views


class _LensMaps:
    """What the photos of one lens share. The first thread to ask makes it, and the others wait."""

    def __init__(self, downscale: float, keep: Keep, lens: Lens) -> None:
        self._faces, self._keep = downscaled_cameras(lens, downscale), keep
        self._lock = threading.Lock()
        self._maps: list[tuple[Undistortion | None, np.ndarray | None]] = []

    def get(self) -> list[tuple[Undistortion | None, np.ndarray | None]]:
        """For each face, its resampling and the mask of what the lens sees."""
        with self._lock:
            self._maps = self._maps or [self._make(face) for face in self._faces]
        return self._maps

    def _make(self, face: VirtualCamera) -> tuple[Undistortion | None, np.ndarray | None]:
        if not face.lens.distortion:
            return None, None
        undistortion = Undistortion(face.lens, face.camera)
        valid = undistortion.mask(None)
        return undistortion, None if valid is None else self._keep(valid)


def _cleared(pixels: np.ndarray, levels: tuple[int, ...]) -> np.ndarray:
    """With the pixels of those greys made transparent."""
    if not levels:
        return pixels
    if pixels.shape[2] == 3:
        pixels = np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])
    for level in levels:
        pixels[(pixels[..., :3] == level).all(axis=2)] = 0
    return pixels


def _read_mask(fitted: CheckedPhoto, width: int, height: int) -> np.ndarray | None:
    """The photo's own, at that size. A bad one costs the photo, which has something to hide."""
    if (path := fitted.photo.mask_path) is None:
        return None
    try:
        mask = decode_mask(path, mask_turn(path, fitted))
    except UnreadableImageError as error:
        raise UnreadableImageError(f"{path.name}: this mask cannot be read: {error}") from error
    mask = ~mask if fitted.photo.mask_is_inverted else mask
    # A pixel counts only if everything that was averaged into it does.
    return (resize_area(mask, width, height) == 255) * np.uint8(255)


def view_mask(
    fitted: CheckedPhoto | None, size: tuple[int, int], face: VirtualCamera | None
) -> np.ndarray | None:
    """The mask of a view of `size` again: what its lens sees, less what its photo's mask hides."""
    mask = fitted and _read_mask(fitted, *((face.lens.width, face.lens.height) if face else size))
    if face and face.lens.distortion:
        return Undistortion(face.lens, face.camera.resized(*size)).mask(mask)
    return mask


def view_pixels(
    path: Path, size: tuple[int, int], face: VirtualCamera | None, longest: int
) -> np.ndarray:
    """A view of `size` again, from its photo, with as much detail as fits `longest` pixels."""
    header = read_header(path)
    turn, _ = turn_to_fit(header, *((face.lens.width, face.lens.height) if face else size))
    if face and face.lens.flipped:
        turn, _ = other_way_up(header)
    pixels = decode_photo(path, turn)
    height, width = pixels.shape[:2]
    gain = width / face.lens.width if face else width / size[0]  # the photo's size over the view's
    shrink = max(1, gain * max(size) / longest)
    width, height = (max(1, round(side / shrink)) for side in (width, height))
    pixels = resize_area(pixels, width, height)
    if face is None or not face.lens.distortion:
        return pixels
    camera = face.camera.resized(*(max(1, round(side * gain / shrink)) for side in size))
    return Undistortion(face.lens.resized(width, height), camera).photo(pixels)
