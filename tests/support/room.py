"""Photos from inside a patterned box, through any lens. It is traced without the loader's help."""

import numpy as np
from scipy.spatial.transform import Rotation

from .captures import Model, Shot

HALF_SIZE = np.array([3.0, 2.0, 4.0])
FISHEYE_TERMS = 0.04, -0.01, 0.002, -0.0003


def wall_points(position, rays):
    with np.errstate(divide="ignore"):
        distances = np.abs((np.copysign(HALF_SIZE, rays) - position) / rays)
    return position + rays * distances.min(axis=-1, keepdims=True)


def wall_colors(points):
    """Smooth, and without repeats that would match in the wrong place."""
    waves = np.random.default_rng(3).normal(0, 1.5, (3, 12))
    return 128 + 30 * np.sin(points @ waves).reshape(*points.shape[:-1], 3, 4).sum(axis=-1)


def pinhole(width, height, focal):
    """A COLMAP camera, and the ray through each of its pixels."""
    y, x = np.indices((height, width)) + 0.5
    rays = np.dstack([x - width / 2, y - height / 2, np.full_like(x, focal)])
    return ("PINHOLE", width, height, [focal, focal, width / 2, height / 2]), rays


def fisheye(width, height, degrees, circular=False):
    """`degrees` span the width. A circular one has no rays outside that field."""
    angles = np.linspace(0, 2.2, 2000)
    radii = angles * (1 + sum(k * angles ** (2 * i + 2) for i, k in enumerate(FISHEYE_TERMS)))
    focal = width / 2 / np.interp(np.radians(degrees / 2), angles, radii)
    cx, cy = width / 2 + 0.3, height / 2 - 0.4
    y, x = np.indices((height, width)) + 0.5
    angle = np.interp(np.hypot(x - cx, y - cy) / focal, radii, angles)
    around = np.arctan2(y - cy, x - cx)
    rays = np.dstack([np.cos(around), np.sin(around), 1 / np.tan(angle)]) * np.sin(angle)[..., None]
    if circular:
        rays[angle > np.radians(degrees / 2)] = np.nan
    return ("OPENCV_FISHEYE", width, height, [focal, focal, cx, cy, *FISHEYE_TERMS]), rays


def panorama(width, equal_area=False):
    y, x = np.indices((width // 2, width)) + 0.5
    longitude, height = (x / width - 0.5) * 2 * np.pi, 4 * y / width - 1
    latitude = np.arcsin(height) if equal_area else height * np.pi / 2
    level = np.cos(latitude)
    rays = np.dstack([level * np.sin(longitude), np.sin(latitude), level * np.cos(longitude)])
    return ("EQUIRECTANGULAR", width, width // 2, [width, width // 2]), rays


def room_model(lens, count=1, spread=1.0, turn=0.3, points=0) -> Model:
    """Cameras up to `spread` from the middle, turned about `turn` radians from +z. Up is -y."""
    camera, rays = lens
    random = np.random.default_rng(0)
    shots = []
    for index in range(count):
        position = random.uniform(-spread, spread, 3)
        rotation = Rotation.from_rotvec(random.normal(0, turn, 3) * (0.2, 1, 0.05)).as_matrix()
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = rotation, -rotation @ position
        colors = np.nan_to_num(wall_colors(wall_points(position, rays @ rotation)))
        shots.append(Shot(f"{index:03}.png", pose, np.rint(colors).astype(np.uint8)))
    seeds = wall_points(np.zeros(3), random.normal(size=(points, 3)))
    return Model(shots, seeds, wall_colors(seeds).astype(np.uint8), {7: camera})
