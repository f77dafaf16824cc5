"""A ray-traced capture with a known sky: painted balls on a lawn, seen from eye level."""

import math
from pathlib import Path

import numpy as np

from ...splat import Camera, Capture, View
from ...splat.rendering.framing import look_at

BALLS = np.array([[0, 0, 1, 1], [1.5, 0.6, 0.5, 0.5], [-1.1, -1.2, 0.6, 0.6], [0, 0, 2.3, 0.4]])
LAWN_RADIUS = 12.0


def outdoor_camera(angle: float, width: int, height: float = 1.2, distance: float = 5) -> Camera:
    """Returns a camera on a ring around the balls, which stand on z = 0."""
    eye, rows = (distance * math.cos(angle), distance * math.sin(angle), height), width * 3 // 4
    return look_at(eye, (0, 0, 1.4), (0, 0, 1), 2 * math.atan(rows / (1.8 * width)), width, rows)


def trace(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Returns colours [H, W, 3] and the points hit [H, W, 3], which are NaN on the sky."""
    rays = camera.rays(np.indices((camera.height, camera.width))[::-1].transpose(1, 2, 0) + 0.5)
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    eye = camera.position
    depth = eye[2] / np.maximum(-rays[..., 2], 1e-9)
    depth[np.linalg.norm((eye + rays * depth[..., None])[..., :2], axis=-1) > LAWN_RADIUS] = np.nan
    for *centre, radius in BALLS:
        along = rays @ (centre - eye)
        inside = along**2 - np.square(centre - eye).sum() + radius**2
        hit = np.where((inside > 0) & (along > 0), along - np.sqrt(np.abs(inside)), np.nan)
        depth = np.fmin(depth, hit)
    points = eye + rays * depth[..., None]
    waves = np.sin(points @ [[5, 2, -3], [-2, 6, 3], [4, -3, 6]])
    solid = np.where(points[..., 2:] > 1e-6, (0.6, 0.35, 0.25), (0.3, 0.45, 0.2)) + 0.17 * waves
    clouds = np.sin(rays @ (7, 3, 11)) * np.sin(rays @ (-4, 8, 9))
    whiteness = (0.5 - rays[..., 2] + 0.3 * clouds).clip(0, 1)[..., None]
    sky = (0.3, 0.5, 0.9) + whiteness * (0.6, 0.42, 0.07)
    return np.where(np.isnan(points), sky, solid), points


def outdoor_capture(views: int = 24, width: int = 160, points: int = 3000) -> Capture:
    """Like a solved capture, it has no seed points on the sky. Every 8th view is held out."""
    random, made, seeds = np.random.default_rng(0), [], []
    for index in range(views):
        camera = outdoor_camera(2 * math.pi * index / views, width, random.uniform(0.9, 1.5))
        colors, hits = trace(camera.resized(2 * camera.width, 2 * camera.height))
        pixels = colors.reshape(camera.height, 2, camera.width, 2, 3).mean((1, 3)) * 255
        name = f"{index:03}.png"
        made.append(
            View(name, Path(name), camera, pixels.astype(np.uint8), held_out=index % 8 == 0)
        )
        solid = np.concatenate([hits, 255 * colors], -1)[np.isfinite(hits[..., 0])]
        seeds.append(solid[random.permutation(len(solid))[: points // views]])
    places, colors = np.hsplit(np.concatenate(seeds), 2)
    return Capture(tuple(made), places.astype(np.float32), colors.astype(np.uint8), up=(0, 0, 1))
