"""The pinhole cameras that stand in for a lens: one if that will do, or else several faces."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import PurePosixPath

import numpy as np

from ..camera import Camera
from .distortion import Projection
from .lens import Lens
from .resample import downscaled_size

# A pinhole of the photo's size and intrinsics is used if it misses only this share of the photo,
# not counting a rim of this share of each side. Views of the photos' size are worth that much.
MAX_LOST, _RIM = 0.002, 0.001
# Pixels of an ordinary lens's one view, over its photo's. Up to here it is not cut into faces,
# however wide it is, as a pinhole is not.
MAX_GROWTH = 2.0
# Near the angle at which a polynomial folds back, it stretches the corners' tips without limit.
# Each side of a view may cut off this share of the rays, if that saves this share of its pixels.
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


@dataclass(frozen=True, eq=False)
class Face:
    """How a pinhole view is made from a photo."""

    name: str  # empty if the photo has no other
    lens: Lens  # the photo's
    camera: Camera  # its world is the frame of the photo's camera

    def posed(self, world_to_photo: np.ndarray) -> Camera:
        return replace(self.camera, world_to_camera=self.camera.world_to_camera @ world_to_photo)

    def view_name(self, photo_name: str) -> str:
        path = PurePosixPath(photo_name)
        return str(path.with_stem(f"{path.stem}.{self.name}")) if self.name else photo_name


def plain_camera(lens: Lens) -> Camera:
    """The pinhole with the lens's own size and intrinsics."""
    return Camera(np.eye(4), lens.fx, lens.fy, lens.cx, lens.cy, lens.width, lens.height)


def downscaled_faces(lens: Lens, factor: float) -> list[Face]:
    """The lens and each camera are shrunk alike. None are left if the photo would vanish."""
    size = downscaled_size(lens.width, lens.height, factor)
    faces = []
    for face in faces_of(lens) if min(size) else ():
        width, height = downscaled_size(face.camera.width, face.camera.height, factor)
        camera = face.camera.resized(max(width, 1), max(height, 1))
        faces.append(Face(face.name, lens.resized(*size), camera))
    return faces


@lru_cache(maxsize=4096)
def faces_of(lens: Lens) -> tuple[Face, ...]:
    """Faces are as sharp at their centres as the photo is at its own."""
    if lens.distortion.is_panorama:
        side = max(1, round(2 * max(lens.fx, lens.fy)))
        half = side / 2
        return tuple(
            Face(name, lens, Camera(_facing(np.array(axis)), half, half, half, half, side, side))
            for name, axis in _CUBE.items()
        )
    plain = (Face("", lens, plain_camera(lens)),)
    rays = _seen_rays(lens) if lens.distortion else np.empty((0, 3))
    if not len(rays) or _is_enough(plain[0], rays):
        return plain
    if lens.distortion.projection is Projection.PERSPECTIVE:
        whole, trimmed = (_covering(lens, _AHEAD, rays, tips) for tips in (0, _TIPS))
        whole = trimmed if _area(trimmed) < (1 - _WORTH_TRIMMING) * _area(whole) else whole
        if _area(whole) <= MAX_GROWTH * lens.width * lens.height:
            return (Face("", lens, whole),)
    for parts in _partitions(rays):
        kept = _without_slivers(parts, len(rays))
        if all(_is_within(axis, own).all() for axis, own in kept.values()):
            return tuple(Face(name, lens, _covering(lens, *part)) for name, part in kept.items())
    raise AssertionError("a cube's faces are narrow")


def _seen_rays(lens: Lens) -> np.ndarray:
    """Unit rays [N, 3], evenly spread over the part of the photo that holds a picture."""
    u = (np.linspace(0, lens.width, _SAMPLES) - lens.cx) / lens.fx
    v = (np.linspace(0, lens.height, _SAMPLES) - lens.cy) / lens.fy
    u, v = np.meshgrid(u, v)
    rays = lens.distortion.rough_rays(u, v)
    return rays[np.isfinite(rays[..., 2]) & (np.hypot(u, v) <= lens.circle)]


def _is_enough(face: Face, rays: np.ndarray) -> bool:
    pixels, depth = face.camera.project(rays)
    size = np.array([face.lens.width, face.lens.height])
    shown = (np.abs(pixels / size - 0.5) <= 0.5 + _RIM).all(axis=1) & (depth > 0)
    return shown.mean() >= 1 - MAX_LOST


def _partitions(rays: np.ndarray) -> Iterator[_Parts]:
    """Ways to share the rays out, fewest faces first."""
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
    """A sliver's rays go to the faces that can take them. If some are left, it stays."""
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
    """[N]: whether each ray is near enough to the axis of a face."""
    local = rays @ _facing(axis)[:3, :3].T
    return np.abs(local[:, :2]).max(axis=1) <= MAX_TANGENT * local[:, 2]


def _area(camera: Camera) -> int:
    return camera.width * camera.height


def _covering(lens: Lens, axis: np.ndarray, rays: np.ndarray, tips: float = 0) -> Camera:
    """The smallest view along `axis` that shows the rays, but for the share `tips` on each side."""
    pose = _facing(axis)
    local = rays @ pose[:3, :3].T
    focal = np.array([lens.fx, lens.fy]) * lens.distortion.central_gain
    # A lens model may claim any detail at its centre, but the photo has only so many pixels.
    focal = focal.clip(1e-3, 2 * max(lens.width, lens.height))
    pixels = local[:, :2] / local[:, 2:] * focal
    low, high = np.quantile(pixels, [tips, 1 - tips], axis=0)
    # What lies between samples. Those of a whole photo lie on its very edges.
    margin = np.array([lens.width, lens.height]) / _SAMPLES * (len(rays) < _SAMPLES**2 and not tips)
    # Whole pixels from the photo's own, so that resampling leaves its centre sharp.
    phase = np.array([lens.cx, lens.cy]) % 1
    low = np.floor(low - margin + phase) - phase
    high = np.maximum(np.ceil(high + margin + phase) - phase, low + 1)
    (fx, fy), (cx, cy), (width, height) = focal.tolist(), (-low).tolist(), (high - low).tolist()
    return Camera(pose, fx, fy, cx, cy, round(width), round(height))


def _facing(axis: np.ndarray) -> np.ndarray:
    """[4, 4]: turns the photo's camera to look along `axis`, keeping its horizon level."""
    yaw = math.atan2(axis[0], axis[2])
    right = np.array([math.cos(yaw), 0, -math.sin(yaw)])
    forward = axis / np.linalg.norm(axis)
    pose = np.eye(4)
    pose[:3, :3] = right, np.cross(forward, right), forward
    return pose
