"""Seed points for a capture that has none: pixels, placed at the depth where other photos agree."""

from collections.abc import Sequence

import numpy as np

from ..camera import Camera
from ..captures.capture import View
from .targets import shrunk, target_of

SWEEP_SIDE = 160  # pixels: coarse enough that the depths tried are about a pixel apart
DEPTHS = 48
NEIGHBOURS = 4
MAX_VIEWS = 48
KEPT_SHARE = 0.7  # the rest agree worst, and are mostly hidden in the neighbours
_PATCH = np.array([[0, 0], [-2, -1], [1, -2], [2, 1], [-1, 2]])
_UNSEEN_COST = 40  # grey levels: what a neighbour counts as when the point is out of its view


def viewing_distance(cameras: Sequence[Camera]) -> float:
    """How far the cameras are from what they look at: the point nearest to all their axes."""
    positions = np.array([camera.position for camera in cameras])
    axes = np.array([camera.rotation[2] for camera in cameras])
    spread = float(np.linalg.norm(positions - positions.mean(0), axis=1).mean())
    across = np.eye(3) - axes[:, :, None] * axes[:, None]
    focus = np.linalg.lstsq(across.sum(0), np.einsum("cij,cj->i", across, positions))[0]
    distance = float(np.median(((focus - positions) * axes).sum(1)))
    # Parallel or outward-facing cameras have no such point ahead of them.
    return distance if 0.5 * spread < distance < 100 * spread else 4 * spread or 1.0


def sweep_points(
    views: Sequence[View], count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` points [P, 3], and their 8-bit colours."""
    distance = viewing_distance([view.camera for view in views])
    depths = distance / np.linspace(1 / 0.35, 1 / 4, DEPTHS)
    # Where cameras stand and look, so that neighbours see the same things from a similar side.
    poses = np.array([[*v.camera.position / distance, *v.camera.rotation[2]] for v in views])
    chosen = np.unique(np.linspace(0, len(views) - 1, MAX_VIEWS).round().astype(int))
    small = [shrunk(target_of(v, max(v.pixels.shape) / SWEEP_SIDE)) for v in views]
    found = []
    for index in chosen:
        own = small[index]
        usable = np.ones(own.pixels.shape[:2], bool) if own.mask is None else own.mask > 0
        if own.pixels.shape[2] == 4:
            usable &= own.pixels[..., 3] > 200
        pixels = np.argwhere(usable)[:, ::-1] + 0.5
        wanted = int(count / KEPT_SHARE / len(chosen)) + 1
        pixels = pixels[random.permutation(len(pixels))[:wanted]]
        patches = pixels[:, None] + _PATCH
        points = own.camera.position + own.camera.rays(patches) * depths[:, None, None, None]
        colors = _colors_at(own.pixels, patches)
        costs = random.random(points.shape[:2])  # breaks ties, as on a blank wall
        for other in np.linalg.norm(poses - poses[index], axis=1).argsort()[1 : NEIGHBOURS + 1]:
            costs += _disagreement(small[other].camera, small[other].pixels, points, colors)
        best = costs.argmin(0), np.arange(len(pixels))
        found.append((points[*best, 0], colors[:, 0], costs[best]))
    points, colors, costs = map(np.concatenate, zip(*found, strict=True))
    kept = costs.argsort(kind="stable")[: min(count, int(len(costs) * KEPT_SHARE) + 1)]
    return points[kept].astype(np.float32), colors[kept].astype(np.uint8)


def _colors_at(photo: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    height, width, channels = photo.shape
    x = pixels[..., 0].clip(0, width - 1).astype(np.intp)
    y = pixels[..., 1].clip(0, height - 1).astype(np.intp)
    return photo.reshape(-1, channels).take(y * width + x, axis=0)[..., :3].astype(np.int16)


def _disagreement(
    camera: Camera, photo: np.ndarray, points: np.ndarray, colors: np.ndarray
) -> np.ndarray:
    """For patches of points [depths, P, patch, 3]: the mean colour difference, [depths, P]."""
    pixels, depth = camera.project(points)
    centres = pixels[:, :, 0]
    inside = ((centres >= 0) & (centres < (camera.width, camera.height))).all(-1)
    difference = np.abs(_colors_at(photo, np.nan_to_num(pixels)) - colors).mean((2, 3))
    return np.where(inside & (depth[:, :, 0] > 0), difference, _UNSEEN_COST)
