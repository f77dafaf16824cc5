"""Resampling a photo to a pinhole view, in tiles, so that the floats stay few and in the cache."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch.nn.functional import grid_sample

from ..camera import Camera
from .faces import plain_camera
from .lens import Lens

_TILE = 256
_REACH = 3  # pixels: past what a bicubic sample reads


@dataclass(frozen=True)
class _Tile:
    target: tuple[slice, slice]
    rows: slice  # of the photo
    columns: np.ndarray | slice  # a panorama's may wrap around
    grid: torch.Tensor  # [1, h, w, 2], from -1 to 1 over those rows and columns


class Undistortion:
    """Where each pixel of a pinhole view lies in the photos of one lens."""

    def __init__(self, lens: Lens, camera: Camera | None = None) -> None:
        """`camera` is posed in the lens's frame. By default it has the lens's intrinsics."""
        self._lens, self._camera = lens, camera or plain_camera(lens)
        self._shape = self._camera.height, self._camera.width
        self._tiles: list[_Tile] = []
        valid = np.zeros(self._shape, np.uint8)
        for top, left in product(*(range(0, side, _TILE) for side in self._shape)):
            target = slice(top, top + _TILE), slice(left, left + _TILE)
            u, v, seen = self._locate(*target)
            if seen.any():
                valid[target] = seen * np.uint8(255)
                self._tiles.append(self._tile(target, u, v))
        self._valid = None if valid.all() else valid

    def photo(self, pixels: np.ndarray) -> np.ndarray:
        """Bicubic, since bilinear would blur the photo in rings. Black where it saw nothing."""
        result = self._sample(pixels, "bicubic")
        if result.shape[2] == 4:  # ringing must not outshine alpha
            np.minimum(result[..., :3], result[..., 3:], out=result[..., :3])
        return result

    def mask(self, mask: np.ndarray | None) -> np.ndarray | None:
        """The pixels that the photo saw, and to which no masked pixel contributes."""
        if mask is None:
            return self._valid
        # Shrunk by a pixel, the bilinear footprint covers the bicubic one.
        padded = np.pad(mask, ((1, 1), (0, 0)), mode="edge")
        rows = padded[:-2] & padded[1:-1] & padded[2:]
        wraps = self._lens.distortion.is_panorama
        rows = np.pad(rows, ((0, 0), (1, 1)), mode="wrap" if wraps else "edge")
        shrunk = rows[:, :-2] & rows[:, 1:-1] & rows[:, 2:]
        return (self._sample(shrunk[..., None], "bilinear")[..., 0] == 255) * np.uint8(255)

    def _locate(self, rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The photo's pixel coordinates for a tile, and whether the photo saw them."""
        lens, camera = self._lens, self._camera
        x = (np.arange(camera.width)[None, columns] + 0.5 - camera.cx) / camera.fx
        y = (np.arange(camera.height)[rows, None] + 0.5 - camera.cy) / camera.fy
        with np.errstate(all="ignore"):
            ray = [np.float32(a * x + c) + np.float32(b * y) for a, b, c in camera.rotation.T]
            u, v = lens.distortion.apply(*map(np.asarray, ray))
            seen = u * u + v * v <= max(lens.circle - _REACH / min(lens.fx, lens.fy), 0) ** 2
            u, v = u * lens.fx + lens.cx, v * lens.fy + lens.cy
        if not lens.distortion.is_panorama:
            seen &= (u >= 0) & (u <= lens.width) & (v >= 0) & (v <= lens.height)
        if seen.any():  # the rest read some pixel that is read anyway
            u, v = np.where(seen, u, u[seen][0]), np.where(seen, v, v[seen][0])
        return u, v, seen

    def _tile(self, target: tuple[slice, slice], u: np.ndarray, v: np.ndarray) -> _Tile:
        lens = self._lens
        left, right = int(u.min()) - _REACH, int(u.max()) + 1 + _REACH
        top, bottom = max(int(v.min()) - _REACH, 0), min(int(v.max()) + 1 + _REACH, lens.height)
        if lens.distortion.is_panorama and (left < 0 or right > lens.width):
            columns = np.arange(left, right) % lens.width
        else:
            left, right = max(left, 0), min(right, lens.width)
            columns = slice(left, right)
        grid = np.stack([(u - left) * (2 / (right - left)), (v - top) * (2 / (bottom - top))], -1)
        return _Tile(target, slice(top, bottom), columns, torch.from_numpy(grid - 1)[None])

    def _sample(self, pixels: np.ndarray, mode: str) -> np.ndarray:
        result = np.zeros((*self._shape, pixels.shape[2]), np.uint8)
        for tile in self._tiles:
            source = torch.from_numpy(pixels[tile.rows, tile.columns].astype(np.float32))
            planes = grid_sample(source.permute(2, 0, 1)[None], tile.grid, mode, "border", False)
            levels = planes[0].numpy()
            np.rint(levels.clip(0, 255, out=levels), out=levels)
            if self._valid is not None:
                levels *= self._valid[tile.target] > 0
            for channel, plane in enumerate(levels):
                result[*tile.target, channel] = plane
        return result
