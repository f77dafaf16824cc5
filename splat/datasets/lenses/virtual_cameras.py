"""Virtual pinhole cameras that replace a distorted lens, and resampling photos for them.

An ordinary lens gets one. A fisheye or a panorama gets several, like the faces of a cubemap.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from pathlib import PurePosixPath

import numpy as np
import torch
from torch.nn.functional import grid_sample

from ...camera import Camera, downscaled_size
from .models import Lens, Projection

# A pinhole with the photo's own size and intrinsics is preferred if it misses at most this fraction
# of the photo, ignoring a rim of this fraction of each side.
MAX_LOST, _RIM = 0.002, 0.001
# An ordinary lens keeps a single view, however wide, if that has at most this many times the
# photo's pixels.
MAX_GROWTH = 2.0
# Near the angle at which a polynomial folds back, it stretches the corners without limit. Each side
# of a view may drop the first fraction of the rays, if that saves the second fraction of its
# pixels.
_TIPS, _WORTH_TRIMMING = 0.0015, 0.1
MAX_TANGENT = 1.2  # 50 degrees from a face's axis; further out, pixels stretch and splats bend
MIN_FACE_SHARE = 0.02  # of the photo: a sliver is not worth a training step
_SAMPLES = 65  # along each side of a photo, to learn what it sees
_AHEAD = np.array([0.0, 0, 1])
_CUBE = {
    "front": (0, 0, 1),
    "right": (1, 0, 0),
    "back": (0, 0, -1),
    "left": (-1, 0, 0),
    "up": (0, -1, 0),
    "down": (0, 1, 0),
}

_Parts = dict[str, tuple[np.ndarray, np.ndarray]]  # each face's axis and rays, by name
_TILE = 256
_REACH = 3  # pixels: past what a bicubic sample reads


@dataclass(frozen=True, eq=False)
class VirtualCamera:
    """A pinhole camera that shares its centre with a photo's real camera."""

    name: str  # empty if the photo has no other
    lens: Lens  # the photo's
    camera: Camera  # its world is the frame of the photo's camera

    def posed(self, world_to_photo: np.ndarray) -> Camera:
        return replace(self.camera, world_to_camera=self.camera.world_to_camera @ world_to_photo)

    def view_name(self, photo_name: str) -> str:
        path = PurePosixPath(photo_name)
        return str(path.with_stem(f"{path.stem}.{self.name}")) if self.name else photo_name


def plain_camera(lens: Lens) -> Camera:
    """Returns the pinhole camera with the lens's own size and intrinsics."""
    return Camera(np.eye(4), lens.fx, lens.fy, lens.cx, lens.cy, lens.width, lens.height)


def downscaled_cameras(lens: Lens, factor: float) -> list[VirtualCamera]:
    """Returns the virtual cameras, shrunk by `factor`, or none if the photo would vanish."""
    size = downscaled_size(lens.width, lens.height, factor)
    virtuals = []
    for virtual in virtual_cameras(lens) if min(size) else ():
        width, height = downscaled_size(virtual.camera.width, virtual.camera.height, factor)
        camera = virtual.camera.resized(max(width, 1), max(height, 1))
        virtuals.append(VirtualCamera(virtual.name, lens.resized(*size), camera))
    return virtuals


@lru_cache(maxsize=4096)
def virtual_cameras(lens: Lens) -> tuple[VirtualCamera, ...]:
    """Returns the fewest pinhole cameras that cover a lens. Each is as sharp at its centre as the
    photo is at its own."""
    if lens.distortion.is_panorama:
        side = max(1, round(2 * max(lens.fx, lens.fy)))
        half = side / 2
        return tuple(
            VirtualCamera(
                name, lens, Camera(_facing(np.array(axis)), half, half, half, half, side, side)
            )
            for name, axis in _CUBE.items()
        )
    plain = (VirtualCamera("", lens, plain_camera(lens)),)
    rays = _seen_rays(lens) if lens.distortion else np.empty((0, 3))
    if not len(rays) or _is_enough(plain[0], rays):
        return plain
    if lens.distortion.projection is Projection.PERSPECTIVE:
        whole, trimmed = (_covering(lens, _AHEAD, rays, tips) for tips in (0, _TIPS))
        whole = trimmed if _area(trimmed) < (1 - _WORTH_TRIMMING) * _area(whole) else whole
        if _area(whole) <= MAX_GROWTH * lens.width * lens.height:
            return (VirtualCamera("", lens, whole),)
    for parts in _partitions(rays):
        kept = _without_slivers(parts, len(rays))
        if all(_is_within(axis, own).all() for axis, own in kept.values()):
            return tuple(
                VirtualCamera(name, lens, _covering(lens, *part)) for name, part in kept.items()
            )
    raise AssertionError("a cube's faces are narrow")


def _seen_rays(lens: Lens) -> np.ndarray:
    """Returns unit rays [N, 3], evenly spread over the part of the photo that holds a picture."""
    u = (np.linspace(0, lens.width, _SAMPLES) - lens.cx) / lens.fx
    v = (np.linspace(0, lens.height, _SAMPLES) - lens.cy) / lens.fy
    u, v = np.meshgrid(u, v)
    rays = lens.distortion.rough_rays(u, v)
    return rays[np.isfinite(rays[..., 2]) & (np.hypot(u, v) <= lens.circle)]


def _is_enough(virtual: VirtualCamera, rays: np.ndarray) -> bool:
    pixels, depth = virtual.camera.project(rays)
    size = np.array([virtual.lens.width, virtual.lens.height])
    shown = (np.abs(pixels / size - 0.5) <= 0.5 + _RIM).all(axis=1) & (depth > 0)
    return shown.mean() >= 1 - MAX_LOST


def _partitions(rays: np.ndarray) -> Iterator[_Parts]:
    """Yields ways to divide the rays among cameras, fewest cameras first."""
    yield {"": (_AHEAD, rays)}
    x, y = rays[:, 0], rays[:, 1]
    # Halves overlap by a sample, so that no strip between them is lost.
    gap = 2 * float(np.abs(rays[:, :2]).max()) / _SAMPLES
    across, down = {"left": x < gap, "right": x > -gap}, {"top": y < gap, "bottom": y > -gap}
    quarters = {f"{a}-{b}": down[a] & across[b] for a in down for b in across}
    for parts in across, down, quarters:
        yield {name: (rays[own].sum(axis=0), rays[own]) for name, own in parts.items()}
    axes = np.array(list(_CUBE.values()), float)
    nearest = (rays @ axes.T).argmax(axis=1)
    yield {name: (axes[i], rays[nearest == i]) for i, name in enumerate(_CUBE)}


def _without_slivers(parts: _Parts, total: int) -> _Parts:
    """Gives the rays of tiny parts to other parts. A part stays if too many rays are left."""
    kept = {name: part for name, part in parts.items() if len(part[1]) >= MIN_FACE_SHARE * total}
    for name in [name for name in parts if name not in kept]:
        axis, left = parts[name]
        for other, (other_axis, own) in [*kept.items()]:
            taken = _is_within(other_axis, left)
            kept[other], left = (other_axis, np.concatenate([own, left[taken]])), left[~taken]
        if len(left) > MAX_LOST * total:
            kept[name] = axis, left
    return kept


def _is_within(axis: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """Returns, for each ray, whether it is close enough to a virtual camera's axis."""
    local = rays @ _facing(axis)[:3, :3].T
    return np.abs(local[:, :2]).max(axis=1) <= MAX_TANGENT * local[:, 2]


def _area(camera: Camera) -> int:
    return camera.width * camera.height


def _covering(lens: Lens, axis: np.ndarray, rays: np.ndarray, tips: float = 0) -> Camera:
    """Returns the smallest camera along `axis` that sees all rays but `tips` on each side."""
    pose = _facing(axis)
    local = rays @ pose[:3, :3].T
    focal = np.array([lens.fx, lens.fy]) * lens.distortion.central_gain
    # A lens model may claim any detail at its centre, but the photo has only so many pixels.
    focal = focal.clip(1e-3, 2 * max(lens.width, lens.height))
    pixels = local[:, :2] / local[:, 2:] * focal
    low, high = np.quantile(pixels, [tips, 1 - tips], axis=0)
    # The margin covers what lies between samples. Those of a whole photo reach its edges.
    margin = np.array([lens.width, lens.height]) / _SAMPLES * (len(rays) < _SAMPLES**2 and not tips)
    # Align with the photo's pixel grid, so that resampling keeps the centre sharp.
    phase = np.array([lens.cx, lens.cy]) % 1
    low = np.floor(low - margin + phase) - phase
    high = np.maximum(np.ceil(high + margin + phase) - phase, low + 1)
    (fx, fy), (cx, cy), (width, height) = focal.tolist(), (-low).tolist(), (high - low).tolist()
    return Camera(pose, fx, fy, cx, cy, round(width), round(height))


def _facing(axis: np.ndarray) -> np.ndarray:
    """Returns the [4, 4] rotation that turns the photo's camera to `axis`, with a level horizon."""
    yaw = math.atan2(axis[0], axis[2])
    right = np.array([math.cos(yaw), 0, -math.sin(yaw)])
    forward = axis / np.linalg.norm(axis)
    pose = np.eye(4)
    pose[:3, :3] = right, np.cross(forward, right), forward
    return pose


@dataclass(frozen=True)
class _Tile:
    target: tuple[slice, slice]
    rows: slice  # of the photo
    columns: np.ndarray | slice  # a panorama's may wrap around
    grid: torch.Tensor  # [1, h, w, 2], from -1 to 1 over those rows and columns


class Undistortion:
    """A map from each pixel of a pinhole view into the photos of one lens. It works in tiles, so
    that its temporary floats stay in the cache."""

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
        """Resamples a photo, in black where the lens saw nothing. It is bicubic, since bilinear
        sampling would blur the photo in rings."""
        result = self._sample(pixels, "bicubic")
        if result.shape[2] == 4:  # ringing must not lift premultiplied colour above alpha
            np.minimum(result[..., :3], result[..., 3:], out=result[..., :3])
        return result

    def mask(self, mask: np.ndarray | None) -> np.ndarray | None:
        """Returns the mask of the pixels that the lens saw and to which no masked pixel
        contributes, or None if that is all of them."""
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
        """Returns the photo's pixel coordinates for a tile, and whether the lens saw each."""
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
        if seen.any():  # unseen pixels point at one that is read anyway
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
