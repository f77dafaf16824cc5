"""The built-in demo: a still life of spheres and boxes, ray-traced into an ordinary capture.

The world has z up and the table top at z = 0. Vectors are [3, N] float32, which keeps numpy's
inner loops long. The backdrop is black, the trainer's default background.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ..io.ply import PlyTables, write_ply

Array = np.ndarray
Texture = Callable[[Array], Array]  # points in a solid's own frame to linear colours


def _vector(*values: float) -> Array:
    return np.array(values, np.float32)[:, None]


def _color(rgb: int) -> Array:
    return (_vector(*rgb.to_bytes(3)) / 255) ** 2.2


CREAM, NAVY, TEAL, CORAL = map(_color, (0xF4E9D2, 0x24406B, 0x22A39A, 0xE8573F))
GOLD, OAK, WALNUT, PLUM = map(_color, (0xF4B73D, 0xD7A56B, 0x93582F, 0x8B4A8F))
PALETTE = np.hstack([CORAL, CREAM, TEAL, GOLD, PLUM, _color(0x3E7FD1)])
LIGHT = _vector(0.48, -0.44, 0.76)  # towards the key light, of unit length
TABLE_RADIUS = 1.7
EDGE = 0.02  # width of a pattern's edges: over a pixel at the default size, so nothing aliases


def _dot(a: Array, b: Array) -> Array:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _step(distance: Array, width: float | Array = EDGE) -> Array:
    """Rises smoothly from 0 to 1 as a signed distance crosses zero."""
    t = (distance / width + 0.5).clip(0, 1)
    return t * t * (3 - 2 * t)


def _mix(under: Array, over: Array, amount: Array) -> Array:
    return under + (over - under) * amount


def _inlaid_wood(p: Array) -> Array:
    x, y = p[0], p[1]
    radius, angle = np.sqrt(x * x + y * y), np.arctan2(y, x)
    grain = np.sin(38 * y + 2.5 * np.sin(2.3 * x + 3 * y) + 1.2 * np.sin(5.1 * x - 9 * y))
    color = _mix(OAK, WALNUT, 0.3 + 0.17 * grain + 0.13 * np.sin(9 * y + np.sin(1.7 * x)))
    petals = 0.62 + 0.26 * np.abs(np.cos(6 * angle)) - radius
    color = _mix(color, CREAM, _step(petals + 0.045, 1.5 * EDGE))
    color = _mix(color, 1.6 * NAVY, _step(petals, 1.5 * EDGE))
    zigzag = radius - 1.43 - 0.07 * np.arcsin(0.99 * np.sin(22 * angle))
    border = _mix(CREAM, TEAL, _step(zigzag, 1.5 * EDGE))
    band = np.abs(radius - 1.43)
    return _mix(_mix(color, NAVY, _step(0.18 - band)), border, _step(0.135 - band))


def _beach_ball(p: Array) -> Array:
    height, across = 0.8 * p[2] + 0.6 * p[0], 0.8 * p[0] - 0.6 * p[2]
    angle, radius = np.arctan2(p[1], across), np.sqrt(across * across + p[1] * p[1])
    panel = _mix(TEAL, CORAL, _step(np.sin(3 * angle) * radius / 3))
    stripes = _mix(panel, CREAM, _step((np.cos(6 * angle) - 0.45) * radius / 6))
    stripes = _mix(stripes, NAVY, _step(np.abs(height) - 0.396, EDGE / 3))
    return _mix(stripes, GOLD, _step(0.11 - radius))


def _marble(p: Array) -> Array:
    swirl = np.sin(30 * p[2] + 2.6 * np.sin(11 * p[0] + 1) + 2.2 * np.sin(13 * p[1]))
    return _mix(_mix(NAVY, TEAL, _step(swirl + 0.3, 1.4)), CREAM, _step(swirl - 0.75, 0.7))


def _dots(p: Array) -> Array:
    waves = np.cos(32 * p)
    return _mix(GOLD, PLUM, _step(waves[0] + waves[1] + waves[2] - 0.9, 0.8))


def _puzzle(p: Array) -> Array:
    cells = np.rint(p / 0.17).clip(-1, 1)
    offsets = np.abs(p - 0.17 * cells)
    # The largest offset is along the face's normal; the middle one tells the gaps.
    middle = offsets.sum(axis=0) - offsets.max(axis=0) - offsets.min(axis=0)
    tile = (_dot(cells, _vector(1, 2, 5)) + cells[1] * cells[2] + 12).astype(np.intp) % 6
    return _mix(0.15 * NAVY, PALETTE[:, tile], _step(0.07 - middle))


def _chevrons(p: Array) -> Array:
    wave = np.sin(36 * (p[0] + np.abs(p[1]) + p[2]))
    return _mix(CORAL, CREAM, _step(wave - 0.2, 1.2))


def _checks(p: Array) -> Array:
    signs = 2 * _step(np.cos(24 * p) / 24) - 1
    return _mix(NAVY, CREAM, 0.5 + 0.5 * signs[0] * signs[1] * signs[2])


@dataclass(frozen=True, eq=False)
class _Sphere:
    centre: Array
    texture: Texture
    radius: float
    gloss = 0.45

    def hit(self, eye: Array, rays: Array) -> Array:
        """Returns the distance to the solid along each unit ray, or infinity."""
        offset = self.centre - eye
        along = _dot(offset, rays)
        inside = along * along - (_dot(offset, offset) - self.radius**2)
        return np.where(inside > 0, along - np.sqrt(np.abs(inside)), np.inf)

    def surface(self, points: Array) -> tuple[Array, Array]:
        """Returns the colours and normals at points on the solid."""
        return self.texture(points - self.centre), (points - self.centre) / self.radius

    def occlusion(self, points: Array) -> tuple[Array, Array]:
        """Returns how much of the key light reaches each point, and its distance to the solid."""
        offset = self.centre - points
        squared, along = _dot(offset, offset), np.maximum(_dot(offset, LIGHT), 0)
        miss = np.sqrt(np.abs(squared - along * along)) - self.radius
        return _step(miss, 0.03 + 0.2 * along), np.sqrt(squared) - self.radius


@dataclass(frozen=True, eq=False)
class _Box:
    centre: Array
    texture: Texture
    half_size: Array
    yaw: float
    gloss = 0.1

    @property
    def radius(self) -> float:
        return float(np.linalg.norm(self.half_size))

    def hit(self, eye: Array, rays: Array) -> Array:
        near, far = self._slabs(_turn(eye - self.centre, -self.yaw), _turn(rays, -self.yaw))
        return np.where(near < far, near, np.inf)

    def surface(self, points: Array) -> tuple[Array, Array]:
        local = _turn(points - self.centre, -self.yaw)
        # Normals bend near the edges, which shades them as if they were rounded.
        normals = np.copysign(np.maximum(np.abs(local) - self.half_size + EDGE, 0), local)
        return self.texture(local), _turn(normals / np.sqrt(_dot(normals, normals)), self.yaw)

    def occlusion(self, points: Array) -> tuple[Array, Array]:
        local = _turn(points - self.centre, -self.yaw)
        near, far = self._slabs(local, _turn(LIGHT, -self.yaw))
        near = np.maximum(near, 0)
        outside = np.maximum(np.abs(local) - self.half_size, 0)
        passing = _step(near - far + 0.02, 0.04 + 0.4 * np.minimum(near, 0.6))
        return passing, np.sqrt(_dot(outside, outside))

    def _slabs(self, start: Array, rays: Array) -> tuple[Array, Array]:
        inverse = 1 / np.where(rays == 0, 1e-9, rays)
        middle, reach = -start * inverse, self.half_size * np.abs(inverse)
        return (middle - reach).max(axis=0), (middle + reach).min(axis=0)


class _Table:
    centre = _vector(0, 0, 0)
    radius = TABLE_RADIUS
    gloss = 0.05

    def hit(self, eye: Array, rays: Array) -> Array:
        distance = eye[2] / np.maximum(-rays[2], 1e-6)
        x, y = eye[0] + distance * rays[0], eye[1] + distance * rays[1]
        return np.where(x * x + y * y < self.radius**2, distance, np.inf)

    def surface(self, points: Array) -> tuple[Array, Array]:
        return _inlaid_wood(points), _vector(0, 0, 1)


def _turn(v: Array, yaw: float) -> Array:
    cos, sin = math.cos(yaw), math.sin(yaw)
    return np.stack([cos * v[0] - sin * v[1], sin * v[0] + cos * v[1], v[2]])


_OBJECTS = (
    _Sphere(_vector(0, 0, 0.42), _beach_ball, 0.42),
    _Box(_vector(0.88, 0.42, 0.255), _puzzle, _vector(0.255, 0.255, 0.255), 0.5),
    _Box(_vector(-0.72, 0.66, 0.11), _chevrons, _vector(0.36, 0.26, 0.11), 0.7),
    _Sphere(_vector(-0.72, 0.66, 0.44), _marble, 0.22),
    _Sphere(_vector(0.52, -0.8, 0.25), _dots, 0.25),
    _Box(_vector(-0.7, -0.66, 0.29), _checks, _vector(0.14, 0.14, 0.29), 0.2),
)
_SOLIDS = (_Table(), *_OBJECTS)


def _shade(solid: _Table | _Sphere | _Box, points: Array, rays: Array) -> Array:
    colors, normals = solid.surface(points)
    key = np.maximum(_dot(normals, LIGHT), 0)
    sky = 0.36 + 0.1 * normals[2]
    for other in _OBJECTS:
        if other is not solid:
            passing, distance = other.occlusion(points)
            key = key * passing
            sky = sky * (1 - 0.65 * np.exp(-8 * distance))
    halfway = LIGHT - rays
    facing = _dot(normals, halfway) / np.sqrt(_dot(halfway, halfway))
    highlight = solid.gloss * key * np.exp(30 * (facing - 1))  # broad enough for low-degree SH
    light = key * _vector(0.76, 0.7, 0.6) + sky * _vector(0.88, 0.94, 1.08)
    return (colors * light + highlight).clip(0, 1) ** (1 / 2.2)


def _trace(eye: Array, rays: Array) -> tuple[Array, Array]:
    """Returns the display colour that each unit ray sees, and the distance to it."""
    depth = np.full(rays.shape[1], np.inf, np.float32)
    owner = np.full(rays.shape[1], -1, np.int8)
    for index, solid in enumerate(_SOLIDS):
        offset = solid.centre - eye
        near = np.flatnonzero(_dot(offset, rays) ** 2 > _dot(offset, offset) - solid.radius**2)
        distance = solid.hit(eye, rays.take(near, axis=1))
        closer = (distance > 0) & (distance < depth[near])
        depth[near[closer]], owner[near[closer]] = distance[closer], index
    colors = np.zeros_like(rays)
    for index, solid in enumerate(_SOLIDS):
        seen = np.flatnonzero(owner == index)
        directions = rays.take(seen, axis=1)
        shaded = _shade(solid, eye + depth[seen] * directions, directions)
        for channel in range(3):
            colors[channel][seen] = shaded[channel]
    return colors, depth


def _dome_pose(index: int, count: int) -> Array:
    """Returns a camera-to-world pose on a golden-angle spiral, looking along -z with +y up."""
    azimuth = -0.3 + index * math.pi * (3 - math.sqrt(5))
    rise = 0.36 + 0.5 * (index + 0.5) / count  # the sine of the elevation: 21 to 59 degrees
    level = math.sqrt(1 - rise * rise)
    back = np.array([level * math.cos(azimuth), level * math.sin(azimuth), rise])
    right = np.array([-math.sin(azimuth), math.cos(azimuth), 0])
    pose = np.eye(4)
    pose[:3] = np.column_stack([right, np.cross(back, right), back, 3.7 * back + (0, 0, 0.08)])
    return pose


def _rays(pose: Array, focal: float, x: Array, y: Array) -> Array:
    """Returns unit rays through pixel offsets from the principal point."""
    right, up, back = pose[:3, :3].T.astype(np.float32)[..., None]
    rays = right * x - up * y - back * focal
    return rays / np.sqrt(_dot(rays, rays))


def write_demo_capture(
    folder: Path, *, views: int = 48, width: int = 256, height: int = 192, points: int = 5000
) -> None:
    """Writes images/, transforms.json and about `points` seed points, the same every time."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    focal = 1.15 * width
    y, x = np.indices((height, width), np.float32).reshape(2, -1)
    x, y = x - width / 2, y - height / 2
    # A sheared grid, so that no two samples share a row or a column.
    side = 3
    cells = [(i, j) for i in range(side) for j in range(side)]
    offsets = [((i * side + j + 0.5) / side**2, (j * side + i + 0.5) / side**2) for i, j in cells]
    random = np.random.default_rng(0)
    frames, seeds = [], []
    for index in range(views):
        pose = _dome_pose(index, views)
        eye = _vector(*pose[:3, 3])
        samples = [_trace(eye, _rays(pose, focal, x + dx, y + dy))[0] for dx, dy in offsets]
        pixels = np.rint(255 * np.mean(samples, axis=0)).astype(np.uint8)
        name = f"images/view_{index:03}.png"
        Image.fromarray(pixels.T.reshape(height, width, 3)).save(folder / name, compress_level=1)
        frames.append({"file_path": name, "transform_matrix": pose.tolist()})

        spots = random.random((2, 3 * points // views), np.float32) - 0.5
        rays = _rays(pose, focal, spots[0] * width, spots[1] * height)
        colors, depth = _trace(eye, rays)
        hits = np.flatnonzero(np.isfinite(depth))[: points // views]
        noisy = depth[hits] + random.normal(0, 0.004, len(hits))  # triangulation errs in depth
        seeds.append(np.vstack([eye + noisy * rays[:, hits], np.rint(255 * colors[:, hits])]))

    layout = [(axis, "f4") for axis in "xyz"] + [(c, "u1") for c in ("red", "green", "blue")]
    cloud = np.rec.fromarrays(list(np.hstack(seeds)), dtype=layout)
    write_ply(folder / "points.ply", PlyTables({"vertex": cloud}))
    lens = {"w": width, "h": height, "fl_x": focal, "fl_y": focal}
    document = {**lens, "cx": width / 2, "cy": height / 2, "ply_file_path": "points.ply"}
    (folder / "transforms.json").write_text(json.dumps({**document, "frames": frames}, indent=1))
